// The driver for Sarama.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"drivers/driver"

	"github.com/IBM/sarama"
)

func main() {
	driver.Main(driver.Actions{Create: create, Configure: configure, Produce: produce, Consume: consume})
}

func create(at driver.Target, partitions int) error {
	admin, err := sarama.NewClusterAdmin([]string{at.Address}, sarama.NewConfig())
	if err != nil {
		return err
	}
	detail := sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: 1}
	return errors.Join(admin.CreateTopic(at.Topic, &detail, false), admin.Close())
}

func configure(at driver.Target, key, value string) error {
	admin, err := sarama.NewClusterAdmin([]string{at.Address}, sarama.NewConfig())
	if err != nil {
		return err
	}
	changes := map[string]sarama.IncrementalAlterConfigsEntry{
		key: {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value},
	}
	return errors.Join(admin.IncrementalAlterConfig(sarama.TopicResource, at.Topic, changes, false), admin.Close())
}

func produce(at driver.Target, codec string, values [][]byte) error {
	config := sarama.NewConfig()
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewAsyncProducer([]string{at.Address}, config)
	if err != nil {
		return err
	}
	for _, value := range values {
		producer.Input() <- &sarama.ProducerMessage{Topic: at.Topic, Value: sarama.ByteEncoder(value)}
	}
	return producer.Close()
}

func consume(at driver.Target, reading driver.Reading) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup([]string{at.Address}, reading.Group, config)
	if err != nil {
		return err
	}
	ctx, finish := context.WithCancel(context.Background())
	defer finish()
	handler := printer{count: int64(reading.Count), finish: finish}
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{at.Topic}, &handler)
	}
	return errors.Join(err, group.Close())
}

// A printer prints and marks messages, and calls finish after count of them. The end of a session commits the marks.
type printer struct {
	count  int64
	seen   atomic.Int64
	finish func()
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("%s\n", message.Value)
		session.MarkMessage(message, "")
		if p.seen.Add(1) == p.count {
			p.finish()
		}
	}
	return nil
}
