//! A connection that never blocks, with or without TLS.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};

use anyhow::Result;
use mio::net::TcpStream;
use rustls::ClientConnection;

use crate::{client, tls};

/// rustls would ask the socket for 4 KiB at a time.
const READ_AHEAD_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy)]
pub enum Transport {
    Plain,
    Tls,
}

/// A read that does not fill its buffer has emptied the socket. What is written may wait for a `flush`.
pub enum Link {
    Plain(TcpStream),
    Tls(BufReader<TcpStream>, Box<ClientConnection>),
}

impl Link {
    pub fn open(transport: Transport) -> Result<Self> {
        let unblocked =
            |socket: std::net::TcpStream| socket.set_nonblocking(true).map(|()| TcpStream::from_std(socket));
        Ok(match transport {
            Transport::Plain => Self::Plain(unblocked(client::connect()?)?),
            Transport::Tls => {
                let mut socket = client::connect_to(tls::address())?;
                let mut session = tls::handshake(&mut socket)?;
                // The requests in flight bound it.
                session.set_buffer_limit(None);
                Self::Tls(BufReader::with_capacity(READ_AHEAD_BYTES, unblocked(socket)?), session.into())
            }
        })
    }

    pub fn socket(&mut self) -> &mut TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(socket, _) => socket.get_mut(),
        }
    }

    pub fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write_vectored(parts),
            Self::Tls(_, session) => session.writer().write_vectored(parts),
        }
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        let Self::Tls(socket, session) = self else { return Ok(()) };
        while session.wants_write() {
            match session.write_tls(socket.get_mut()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                outcome => outcome?,
            };
        }
        Ok(())
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (socket, session) = match self {
            Self::Plain(socket) => return socket.read(buffer),
            Self::Tls(socket, session) => (socket, session),
        };
        let mut filled = 0;
        while filled < buffer.len() {
            match session.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    match session.read_tls(socket) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock && filled > 0 => break,
                        outcome => outcome?,
                    };
                    session.process_new_packets().map_err(io::Error::other)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}
