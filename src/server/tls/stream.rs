//! A TLS connection as a `Transport`.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::disk::FileRange;
use crate::server::buffers;
use crate::server::transport::Transport;

/// As much as rustls holds for sending.
const STEP_BYTES: usize = 64 << 10;

pub type Stream = tokio_rustls::server::TlsStream<Socket>;

/// Reads ahead, since rustls asks for 4 KiB at a time. It has a buffer only while something is in it.
pub struct Socket {
    stream: TcpStream,
    received: BytesMut,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, received: BytesMut::new() }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, received } = self.get_mut();
        let mut outcome = Poll::Ready(Ok(()));
        if received.is_empty() {
            ready!(stream.poll_read_ready(cx))?;
            *received = buffers::take(STEP_BYTES).0;
            outcome = pin!(stream.read_buf(received)).poll(cx).map_ok(drop);
        }
        let taken = received.len().min(out.remaining());
        out.put_slice(&received[..taken]);
        received.advance(taken);
        if received.is_empty() {
            buffers::give_back(std::mem::take(received), STEP_BYTES);
        }
        outcome
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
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

impl Transport for Stream {
    /// Roughly: what is decrypted already counts as one record.
    fn arrived_bytes(&self) -> usize {
        let (socket, session) = self.get_ref();
        socket.stream.arrived_bytes() + socket.received.len() + if session.wants_read() { 0 } else { 16 << 10 }
    }

    fn holds_unsent(&self) -> bool {
        self.get_ref().1.wants_write()
    }

    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &mut FileRange) -> Poll<io::Result<usize>> {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; STEP_BYTES]));
        // Then all that is read is taken.
        ready!(Pin::new(&mut *self).poll_flush(cx))?;
        BUFFER.with_borrow_mut(|buffer| {
            let sent = ready!(Pin::new(self).poll_write(cx, range.peek(buffer)?))?;
            range.advance(sent);
            Poll::Ready(Ok(sent))
        })
    }
}
