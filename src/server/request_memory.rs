//! Decides how much of a request a connection may read, and charges the memory budget for it.
//!
//! A connection is charged for the bytes that it has received, not for the size that it announced. Within
//! `queued.max.request.bytes` it reads freely. Past that limit, the rest of a request stays in the socket, and is read
//! in one of two ways:
//!
//! - If all of the rest arrives in the socket, it is read at once, and handled without another wait for its client.
//! - If the socket fills up first, the request is promised its whole size, so that it can finish whatever the others do.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::arrival::{Arrival, ArrivalWait, MAX_GATHERED_BYTES};
use super::transport::Transport;
use crate::memory::{MemoryBudget, MemoryCharge, MemoryUse};

/// The rest of a request that has arrived in full is always read if it is no larger than this.
const ALWAYS_READ_BYTES: usize = 4 << 10;
/// A request other than Produce is promised this many times its size. It may have to wait, with all its bytes, until
/// other clients have read their responses, and must leave room for answering it.
const OTHER_REQUEST_WEIGHT: usize = 4;

type ChargeFuture<'a> = Pin<Box<dyn Future<Output = MemoryCharge> + Send + 'a>>;

/// A request whose size and API key have been read.
#[derive(Clone, Copy)]
pub(super) struct PartialRequest {
    pub total_bytes: usize,
    pub missing_bytes: usize,
    pub is_produce: bool,
}

/// What a request waits for while `queued.max.request.bytes` is used up.
enum ReadWait<'a> {
    Client(ArrivalWait),
    Memory(ChargeFuture<'a>),
}

/// The permission to read the rest of one request past `queued.max.request.bytes`.
enum ReadPermit {
    Received(MemoryCharge),
    /// `arrived` is `None` once the request is complete.
    Announced {
        promised: MemoryCharge,
        arrived: Option<MemoryCharge>,
    },
}

/// The part of the memory budget that one connection holds for the bytes that it has read.
pub(super) struct ReadMemory<'a> {
    budget: &'a Arc<MemoryBudget>,
    queued: MemoryCharge,
    permit: Option<ReadPermit>,
    wait: Option<ReadWait<'a>>,
}

impl<'a> ReadMemory<'a> {
    pub fn new(budget: &'a Arc<MemoryBudget>) -> Self {
        Self { budget, queued: budget.empty_charge(MemoryUse::QueuedRequests), permit: None, wait: None }
    }

    /// Returns whether the connection may read as much as it likes.
    pub fn may_read_freely(&self) -> bool {
        self.permit.is_none() && self.wait.is_none() && self.budget.has_room(MemoryUse::QueuedRequests, 0)
    }

    /// Returns whether the client has sent all that it can, and the broker has no memory to read it.
    pub fn awaits_memory(&self) -> bool {
        matches!(self.wait, Some(ReadWait::Memory(_)))
    }

    /// Returns whether other connections wait for memory that this one holds.
    pub fn is_wanted_by_others(&self) -> bool {
        let own_waiters = usize::from(matches!(self.wait, Some(ReadWait::Client(_))));
        if self.queued.amount() > 0 && self.budget.waiters(MemoryUse::QueuedRequests) > own_waiters {
            return true;
        }
        // A request that waits for a promise could also go on within `queued.max.request.bytes`.
        let promise_is_wanted = self.budget.is_wanted(MemoryUse::AnnouncedSizes);
        match &self.permit {
            None => self.queued.amount() > ALWAYS_READ_BYTES && promise_is_wanted,
            Some(ReadPermit::Received(charge)) => charge.is_wanted(),
            Some(ReadPermit::Announced { promised, arrived }) => {
                promised.is_wanted() || arrived.as_ref().is_some_and(MemoryCharge::is_wanted)
            }
        }
    }

    /// Changes the charge to `bytes`.
    pub fn set(&mut self, bytes: usize) {
        match &mut self.permit {
            Some(ReadPermit::Received(charge)) => self.queued.set(bytes.saturating_sub(charge.amount())),
            Some(ReadPermit::Announced { arrived: Some(arrived), .. }) => {
                arrived.set(bytes);
                self.queued.set(0);
            }
            Some(ReadPermit::Announced { arrived: None, .. }) | None => self.queued.set(bytes),
        }
    }

    /// Records that the request has arrived in full, so that nobody waits for that any more.
    pub fn complete_request(&mut self) {
        if let Some(ReadPermit::Announced { arrived, .. }) = &mut self.permit
            && let Some(arrived) = arrived.take()
        {
            self.queued.set(arrived.amount());
        }
    }

    /// Ends the charge and the permit of a request that has been handled.
    pub fn release(&mut self) {
        self.queued.set(0);
        self.permit = None;
    }

    /// Returns how many bytes of `request` may be read, which is 0 if its client has closed the connection before the
    /// end of the request.
    pub fn poll_allowance(
        &mut self,
        request: PartialRequest,
        transport: &impl Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        loop {
            if self.permit.is_none() && self.budget.has_room(MemoryUse::QueuedRequests, 0) {
                self.end_wait(transport)?;
                return Poll::Ready(Ok(usize::MAX));
            }

            match &mut self.wait {
                Some(ReadWait::Client(wait)) => {
                    let arrival = ready!(wait.poll(transport, request.missing_bytes, cx))?;
                    self.end_wait(transport)?;
                    match arrival {
                        Arrival::Complete => {}
                        Arrival::SocketIsFull => {
                            self.wait_for_memory(MemoryUse::AnnouncedSizes, self.bytes_to_promise(request));
                        }
                        Arrival::ClientHasClosed => return Poll::Ready(Ok(0)),
                    }
                }
                Some(ReadWait::Memory(future)) => {
                    let charge = ready!(future.as_mut().poll(cx));
                    self.wait = None;
                    self.accept(charge);
                    return Poll::Ready(Ok(request.missing_bytes));
                }
                None => {
                    let allowance = match self.permit {
                        Some(_) => self.allowance_with_permit(request, transport),
                        None => self.allowance_without_permit(request, transport)?,
                    };
                    if let Some(bytes) = allowance {
                        return Poll::Ready(Ok(bytes));
                    }
                }
            }
        }
    }

    /// Returns how many bytes may be read at once, or begins a wait and returns `None`.
    fn allowance_without_permit(
        &mut self,
        request: PartialRequest,
        transport: &impl Transport,
    ) -> io::Result<Option<usize>> {
        let PartialRequest { missing_bytes, is_produce, .. } = request;
        let readable_bytes = transport.readable_bytes();
        if readable_bytes == 0 {
            // The connection is waiting for its client, not for memory. A read of one byte registers the waker.
            return Ok(Some(1));
        }

        let is_complete = readable_bytes >= missing_bytes && missing_bytes <= MAX_GATHERED_BYTES;
        if !is_complete {
            let waiter = self.budget.begin_wait(MemoryUse::QueuedRequests);
            self.wait = Some(ReadWait::Client(ArrivalWait::begin(transport, missing_bytes, waiter)?));
        } else if missing_bytes <= ALWAYS_READ_BYTES {
            return Ok(Some(missing_bytes));
        } else if is_produce {
            self.wait_for_memory(MemoryUse::ReceivedProduceRequests, missing_bytes);
        } else {
            self.wait_for_memory(MemoryUse::ReceivedOtherRequests, missing_bytes);
        }
        Ok(None)
    }

    /// Returns how many bytes may be read at once, or begins a wait and returns `None`.
    fn allowance_with_permit(&mut self, request: PartialRequest, transport: &impl Transport) -> Option<usize> {
        if matches!(self.permit, Some(ReadPermit::Received(_))) {
            // Under TLS, a request can seem complete when it is not. It then makes way for those that are.
            if transport.readable_bytes() == 0
                && let Some(promised) =
                    self.budget.try_charge(MemoryUse::AnnouncedSizes, self.bytes_to_promise(request))
            {
                self.accept(promised);
            }
        } else if !self.budget.has_room(MemoryUse::LargeRequests, 0) {
            self.wait_for_memory(MemoryUse::LargeRequests, 0);
            return None;
        }
        Some(request.missing_bytes)
    }

    fn bytes_to_promise(&self, request: PartialRequest) -> usize {
        let weight = if request.is_produce { 1 } else { OTHER_REQUEST_WEIGHT };
        (request.total_bytes * weight).min(self.budget.limits().max_request_bytes)
    }

    fn wait_for_memory(&mut self, memory_use: MemoryUse, bytes: usize) {
        self.wait = Some(ReadWait::Memory(Box::pin(self.budget.charge(memory_use, bytes))));
    }

    /// Keeps a charge that a wait has ended with.
    fn accept(&mut self, charge: MemoryCharge) {
        match charge.memory_use() {
            MemoryUse::AnnouncedSizes => {
                let arrived = Some(self.budget.empty_charge(MemoryUse::LargeRequests));
                self.permit = Some(ReadPermit::Announced { promised: charge, arrived });
            }
            // The request has its permit already, and has only waited for the total to fall.
            MemoryUse::LargeRequests => {}
            _ => self.permit = Some(ReadPermit::Received(charge)),
        }
    }

    fn end_wait(&mut self, transport: &impl Transport) -> io::Result<()> {
        match self.wait.take() {
            Some(ReadWait::Client(wait)) => wait.end(transport),
            Some(ReadWait::Memory(_)) | None => Ok(()),
        }
    }
}
