//! Provides the load generator's connection, which never blocks and may use TLS.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};

use anyhow::Result;
use mio::net::TcpStream;
use rustls::ClientConnection;

use crate::{client, tls};

/// The size of the read buffer under TLS. Without the buffer, rustls would ask the socket for 4 KiB at a time.
const READ_AHEAD_BYTES: usize = 256 * 1024;

/// Selects the broker's listener that a connection goes to.
#[derive(Clone, Copy)]
pub enum Transport {
    Plain,
    Tls,
}

/// A connection whose reads and writes return `WouldBlock` instead of waiting.
pub enum NonBlockingStream {
    Plain(TcpStream),
    Tls { socket: BufReader<TcpStream>, session: Box<ClientConnection> },
}

impl NonBlockingStream {
    /// Connects to the broker under test. The connecting and the TLS handshake do block.
    pub fn open(transport: Transport) -> Result<Self> {
        match transport {
            Transport::Plain => Ok(Self::Plain(into_nonblocking(client::connect()?)?)),
            Transport::Tls => {
                let mut socket = client::connect_to(tls::address())?;
                let mut session = tls::handshake(&mut socket)?;
                // The number of requests in flight already bounds what the session buffers.
                session.set_buffer_limit(None);
                let socket = BufReader::with_capacity(READ_AHEAD_BYTES, into_nonblocking(socket)?);
                Ok(Self::Tls { socket, session: Box::new(session) })
            }
        }
    }

    /// Returns the socket, so that it can be registered for readiness events.
    pub fn socket(&mut self) -> &mut TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls { socket, .. } => socket.get_mut(),
        }
    }

    /// Returns how many bytes were accepted. Under TLS they reach the socket only in [`Self::flush`].
    pub fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write_vectored(parts),
            Self::Tls { session, .. } => session.writer().write_vectored(parts),
        }
    }

    /// Sends as much of the buffered TLS output as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        let Self::Tls { socket, session } = self else { return Ok(()) };
        while session.wants_write() {
            match session.write_tls(socket.get_mut()) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Reads what has arrived. A read that does not fill `buffer` has emptied the socket.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls { socket, session } => read_decrypted(socket, session, buffer),
        }
    }
}

fn into_nonblocking(socket: std::net::TcpStream) -> io::Result<TcpStream> {
    socket.set_nonblocking(true)?;
    Ok(TcpStream::from_std(socket))
}

/// Decrypts into `buffer` until the buffer is full or the socket is empty.
fn read_decrypted(
    socket: &mut BufReader<TcpStream>,
    session: &mut ClientConnection,
    buffer: &mut [u8],
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match session.reader().read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            // The session has no plaintext left, so it needs more from the socket.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                match session.read_tls(socket) {
                    Ok(_) => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock && filled > 0 => break,
                    Err(error) => return Err(error),
                }
                session.process_new_packets().map_err(io::Error::other)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
