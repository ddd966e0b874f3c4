//! A TLS connection as a `Transport`.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::disk::FileRange;
use crate::server::buffer_pool;
use crate::server::transport::Transport;

/// The size of one read from a socket or a file. It equals the amount that rustls buffers for sending.
const BUFFER_BYTES: usize = 64 << 10;
/// The most plaintext that one TLS record holds.
const MAX_TLS_RECORD_BYTES: usize = 16 << 10;

/// The server's end of a TLS connection.
pub type ServerTlsStream = tokio_rustls::server::TlsStream<BufferedSocket>;

/// A socket that reads ahead, because rustls asks for only 4 KiB at a time.
pub struct BufferedSocket {
    stream: TcpStream,
    /// The bytes that rustls has not yet taken. The buffer goes back to the pool as soon as it is empty.
    received: BytesMut,
}

impl BufferedSocket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, received: BytesMut::new() }
    }
}

impl AsyncRead for BufferedSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, received } = self.get_mut();

        // A read that fails or is pending does not return early, because the buffer has to go back to the pool.
        let mut result = Poll::Ready(Ok(()));
        if received.is_empty() {
            ready!(stream.poll_read_ready(cx))?;
            *received = buffer_pool::take(BUFFER_BYTES)?.bytes;
            result = pin!(stream.read_buf(received)).poll(cx).map_ok(|_read_bytes| ());
        }

        let taken_bytes = received.len().min(out.remaining());
        out.put_slice(&received[..taken_bytes]);
        received.advance(taken_bytes);
        if received.is_empty() {
            buffer_pool::give_back(std::mem::take(received), BUFFER_BYTES);
        }
        result
    }
}

impl AsyncWrite for BufferedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Transport for ServerTlsStream {
    fn socket(&self) -> &TcpStream {
        let (socket, _) = self.get_ref();
        &socket.stream
    }

    /// Returns an estimate, because rustls does not say how much it holds: up to one decrypted record, and a part of the
    /// next.
    fn readable_bytes(&self) -> usize {
        let (socket, session) = self.get_ref();
        let encrypted_bytes = socket.stream.readable_bytes() + socket.received.len();
        if encrypted_bytes == 0 && session.wants_read() {
            return 0;
        }
        encrypted_bytes + 2 * MAX_TLS_RECORD_BYTES
    }

    fn needs_flush(&self) -> bool {
        let (_, session) = self.get_ref();
        session.wants_write()
    }

    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &mut FileRange) -> Poll<io::Result<usize>> {
        thread_local!(static FILE_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES]));

        // After a flush, rustls has room for all that is read from the file, so no byte is read twice.
        ready!(Pin::new(&mut *self).poll_flush(cx))?;
        FILE_BUFFER.with_borrow_mut(|buffer| {
            let bytes = range.peek(buffer)?;
            let sent_bytes = ready!(Pin::new(self).poll_write(cx, bytes))?;
            range.advance(sent_bytes);
            Poll::Ready(Ok(sent_bytes))
        })
    }
}
