//! The functions that every produced byte passes through, timed without sockets or files.
//!
//! Run with `cargo bench --features unstable --bench hot`.

#[allow(dead_code, reason = "shared with beside_kafka, which uses the rest")]
#[path = "beside_kafka/batch.rs"]
mod batch;

use std::hint::black_box;

use anyhow::Result;
use bytes::Bytes;
use criterion::{Criterion, Throughput};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};
use kafka_protocol::records::Compression;
use kbroker::unstable::{BatchChecker, RequestCounter, decode_produce};

use crate::batch::Batch;

const PRODUCE_VERSION: i16 = 13;
const BATCH_HEADER_BYTES: usize = 61;

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let checker = BatchChecker::new().expect("the default settings are valid");
    check(&mut criterion, &checker)?;
    compress(&mut criterion, &checker)?;
    decode(&mut criterion)?;
    let counter = RequestCounter::default();
    criterion.bench_function("count a request", |bencher| bencher.iter(|| counter.note()));
    criterion.final_summary();
    Ok(())
}

fn check(criterion: &mut Criterion, checker: &BatchChecker) -> Result<()> {
    let mut group = criterion.benchmark_group("check a batch");
    for (name, batch) in [
        ("1 record", Batch::plain(1, 100)?),
        ("150 records", Batch::plain(150, 100)?),
        ("600 records, lz4", Batch::json(600, Compression::Lz4)?),
        ("600 records, zstd", Batch::json(600, Compression::Zstd)?),
    ] {
        assert_eq!(checker.check(&batch.bytes).map(i64::from), Ok(batch.offset_after(1)));
        group.throughput(Throughput::Bytes(batch.bytes.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(|| checker.check(black_box(&batch.bytes))));
    }
    Ok(())
}

/// The broker compresses when a topic's `compression.type` is not the producer's, and in compaction.
fn compress(criterion: &mut Criterion, checker: &BatchChecker) -> Result<()> {
    let records = Batch::json(600, Compression::None)?.bytes.slice(BATCH_HEADER_BYTES..);
    let mut group = criterion.benchmark_group("compress 600 records");
    group.throughput(Throughput::Bytes(records.len() as u64));
    for (name, codec) in [("lz4", Compression::Lz4 as u8), ("zstd", Compression::Zstd as u8)] {
        assert!((1..records.len()).contains(&checker.compress(codec, &records).len()));
        group.bench_function(name, |bencher| bencher.iter(|| checker.compress(codec, black_box(&records))));
    }
    Ok(())
}

fn decode(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("decode Produce");
    for (name, partitions) in [("1 partition", 1), ("250 partitions", 250)] {
        let frame = produce_frame(partitions, &Batch::plain(1, 100)?)?;
        assert_eq!(decode_produce(frame.clone()), Some(partitions as usize));
        group.bench_function(name, |bencher| bencher.iter(|| decode_produce(black_box(frame.clone()))));
    }
    Ok(())
}

fn produce_frame(partitions: i32, batch: &Batch) -> Result<Bytes> {
    let append = |index| PartitionProduceData::default().with_index(index).with_records(Some(batch.bytes.clone()));
    let topic = TopicProduceData::default().with_partition_data((0..partitions).map(append).collect());
    let header =
        RequestHeader::default().with_request_api_key(ProduceRequest::KEY).with_request_api_version(PRODUCE_VERSION);
    let mut frame = Vec::new();
    header.encode(&mut frame, ProduceRequest::header_version(PRODUCE_VERSION))?;
    ProduceRequest::default().with_topic_data(vec![topic]).encode(&mut frame, PRODUCE_VERSION)?;
    Ok(frame.into())
}
