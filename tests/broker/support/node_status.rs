//! Asks a node of a replica set how it sees the set. The request is kbroker's own, so no protocol crate encodes it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, BufMut, Bytes};

use super::{TIMEOUT, length_prefixed};

const DESCRIBE_NODE_KEY: i16 = 10002;

/// A node's answer to DescribeNode.
#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub directory_id: u128,
    pub epoch: i32,
    pub leader_id: Option<i32>,
    /// What keeps the node from doing its part.
    pub problem: Option<String>,
    pub reaches_etcd: bool,
    /// The ids of the registered nodes, of the live ones, and of those in sync. Each list is sorted.
    pub registered: Vec<i32>,
    pub live: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl NodeStatus {
    /// Asks the node on a new plaintext connection. That fails if a leader steps down meanwhile.
    pub fn ask(address: SocketAddr) -> io::Result<Self> {
        let mut request = Vec::new();
        request.put_i16(DESCRIBE_NODE_KEY);
        request.put_i16(0); // version
        request.put_i32(0); // correlation id
        request.put_i16(-1); // client id
        request.put_slice(&[0, 0]); // the tagged fields of the header and of the body

        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(&length_prefixed(&request))?;
        let mut size = [0; 4];
        stream.read_exact(&mut size)?;
        let mut response = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut response)?;
        Ok(Self::decode(response.into()))
    }

    fn decode(mut response: Bytes) -> Self {
        let _correlation_id = response.get_i32();
        skip_tagged_fields(&mut response);
        let error_code = response.get_i16();
        let error_message = get_string(&mut response);
        assert_eq!(error_code, 0, "DescribeNode has failed: {error_message:?}");

        let _set_id = response.get_u128();
        let _node_id = response.get_i32();
        let directory_id = response.get_u128();
        let _register_version = response.get_i64();
        let mut status = Self {
            directory_id,
            epoch: response.get_i32(),
            leader_id: Some(response.get_i32()).filter(|id| *id >= 0),
            problem: get_string(&mut response),
            reaches_etcd: response.get_u8() != 0,
            registered: Vec::new(),
            live: Vec::new(),
            in_sync: Vec::new(),
        };

        let node_count = get_varint(&mut response) - 1;
        for _ in 0..node_count {
            let node_id = response.get_i32();
            let _host = get_string(&mut response);
            let _port = response.get_u16();
            let _rack = get_string(&mut response);
            let is_live = response.get_u8() != 0;
            let is_in_sync = response.get_u8() != 0;
            let _lag_offsets = response.get_i64();
            let _lag_ms = response.get_i64();
            skip_tagged_fields(&mut response);

            status.registered.push(node_id);
            status.live.extend(is_live.then_some(node_id));
            status.in_sync.extend(is_in_sync.then_some(node_id));
        }
        status
    }
}

fn get_varint(bytes: &mut Bytes) -> usize {
    let byte = usize::from(bytes.get_u8());
    if byte < 0x80 { byte } else { (byte & 0x7f) | (get_varint(bytes) << 7) }
}

fn get_string(bytes: &mut Bytes) -> Option<String> {
    let length = get_varint(bytes).checked_sub(1)?;
    Some(String::from_utf8(bytes.split_to(length).to_vec()).unwrap())
}

fn skip_tagged_fields(bytes: &mut Bytes) {
    for _ in 0..get_varint(bytes) {
        let _tag = get_varint(bytes);
        let length = get_varint(bytes);
        bytes.advance(length);
    }
}
