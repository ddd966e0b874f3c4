// The driver for franz-go.
package main

import (
	"context"
	"fmt"

	"drivers/driver"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	driver.Main(driver.Actions{Create: create, Configure: configure, Produce: produce, Consume: consume})
}

func create(at driver.Target, partitions int) error {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(at.Address))
	if err != nil {
		return err
	}
	defer admin.Close()
	_, err = admin.CreateTopic(context.Background(), int32(partitions), -1, nil, at.Topic)
	return err
}

func configure(at driver.Target, key, value string) error {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(at.Address))
	if err != nil {
		return err
	}
	defer admin.Close()
	responses, err := admin.AlterTopicConfigs(context.Background(), []kadm.AlterConfig{{Name: key, Value: &value}}, at.Topic)
	if err != nil {
		return err
	}
	return responses[0].Err
}

func produce(at driver.Target, codec string, values [][]byte) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(at.Address), kgo.ProducerBatchCompression(codecs[codec]))
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: at.Topic, Value: value})
	}
	return client.ProduceSync(context.Background(), records...).FirstErr()
}

func consume(at driver.Target, reading driver.Reading) error {
	options := []kgo.Opt{kgo.SeedBrokers(at.Address), kgo.ConsumeTopics(at.Topic), kgo.ConsumerGroup(reading.Group)}
	if reading.ConsumerProtocol {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	for seen := 0; seen < reading.Count; {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(record *kgo.Record) { fmt.Printf("%s\n", record.Value) })
		seen += fetches.NumRecords()
	}
	return client.CommitUncommittedOffsets(context.Background())
}
