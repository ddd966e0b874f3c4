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
    bench_validation(&mut criterion, &checker)?;
    bench_compression(&mut criterion, &checker)?;
    bench_decoding(&mut criterion)?;
    bench_metrics(&mut criterion);
    criterion.final_summary();
    Ok(())
}

fn bench_validation(criterion: &mut Criterion, checker: &BatchChecker) -> Result<()> {
    let mut group = criterion.benchmark_group("check a batch");
    let batches = [
        ("1 record", Batch::plain(1, 100)?),
        ("150 records", Batch::plain(150, 100)?),
        ("600 records, lz4", Batch::json(600, Compression::Lz4)?),
        ("600 records, zstd", Batch::json(600, Compression::Zstd)?),
    ];
    for (name, batch) in batches {
        let record_count = batch.offset_after(1);
        assert_eq!(checker.check(&batch.bytes).map(i64::from), Ok(record_count));

        group.throughput(Throughput::Bytes(batch.bytes.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(|| checker.check(black_box(&batch.bytes))));
    }
    Ok(())
}

/// The broker compresses when a topic's `compression.type` is not the producer's, and in compaction.
fn bench_compression(criterion: &mut Criterion, checker: &BatchChecker) -> Result<()> {
    let records = Batch::json(600, Compression::None)?.bytes.slice(BATCH_HEADER_BYTES..);
    let mut group = criterion.benchmark_group("compress 600 records");
    group.throughput(Throughput::Bytes(records.len() as u64));
    for (name, codec) in [("lz4", Compression::Lz4 as u8), ("zstd", Compression::Zstd as u8)] {
        let compressed_bytes = checker.compress(codec, &records).len();
        assert!((1..records.len()).contains(&compressed_bytes));

        group.bench_function(name, |bencher| bencher.iter(|| checker.compress(codec, black_box(&records))));
    }
    Ok(())
}

fn bench_decoding(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("decode Produce");
    for (name, partitions) in [("1 partition", 1), ("250 partitions", 250)] {
        let frame = produce_frame(partitions, &Batch::plain(1, 100)?)?;
        assert_eq!(decode_produce(frame.clone()), Some(partitions as usize));
        group.bench_function(name, |bencher| bencher.iter(|| decode_produce(black_box(frame.clone()))));
    }
    Ok(())
}

fn bench_metrics(criterion: &mut Criterion) {
    let counter = RequestCounter::default();
    criterion.bench_function("count a request", |bencher| bencher.iter(|| counter.observe()));
}

/// Encodes a Produce request, without its size, that sends the batch to each of the partitions.
fn produce_frame(partitions: i32, batch: &Batch) -> Result<Bytes> {
    let partition_data =
        |index| PartitionProduceData::default().with_index(index).with_records(Some(batch.bytes.clone()));
    let topic = TopicProduceData::default().with_partition_data((0..partitions).map(partition_data).collect());
    let header =
        RequestHeader::default().with_request_api_key(ProduceRequest::KEY).with_request_api_version(PRODUCE_VERSION);

    let mut frame = Vec::new();
    header.encode(&mut frame, ProduceRequest::header_version(PRODUCE_VERSION))?;
    ProduceRequest::default().with_topic_data(vec![topic]).encode(&mut frame, PRODUCE_VERSION)?;
    Ok(frame.into())
}
