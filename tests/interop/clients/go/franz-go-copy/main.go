// A read-process-write loop on franz-go, which copies each record to the same partition of another topic, exactly once.
//
// Arguments: ADDRESSES SOURCE TARGET classic|consumer. The consumer group and the transactional id are named after the
// source.
package main

import (
	"context"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	addresses, source, target, protocol := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(addresses, ",")...),
		kgo.ConsumeTopics(source),
		kgo.ConsumerGroup(source),
		kgo.TransactionalID(source),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	session, err := kgo.NewGroupTransactSession(options...)
	if err != nil {
		log.Fatal(err)
	}
	for {
		if err := copyOneFetch(session, target); err != nil {
			log.Fatal(err)
		}
	}
}

// After an abort, the session goes back to the committed offsets by itself.
func copyOneFetch(session *kgo.GroupTransactSession, target string) error {
	ctx := context.Background()
	fetches := session.PollFetches(ctx)
	if err := fetches.Err(); err != nil {
		return err
	}
	if err := session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	fetches.EachRecord(func(record *kgo.Record) {
		copies = append(copies, &kgo.Record{Topic: target, Partition: record.Partition, Value: record.Value})
	})
	isWritten := session.ProduceSync(ctx, copies...).FirstErr() == nil
	_, err := session.End(ctx, kgo.TransactionEndTry(isWritten))
	return err
}
