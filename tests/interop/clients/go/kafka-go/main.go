// The driver for kafka-go.
package main

import (
	"context"
	"errors"
	"fmt"

	"drivers/driver"

	"github.com/segmentio/kafka-go"
)

func main() {
	driver.Main(driver.Actions{Create: create, Configure: configure, Produce: produce, Consume: consume})
}

func create(at driver.Target, partitions int) error {
	conn, err := kafka.Dial("tcp", at.Address)
	if err != nil {
		return err
	}
	topic := kafka.TopicConfig{Topic: at.Topic, NumPartitions: partitions, ReplicationFactor: 1}
	return errors.Join(conn.CreateTopics(topic), conn.Close())
}

func configure(at driver.Target, key, value string) error {
	client := kafka.Client{Addr: kafka.TCP(at.Address)}
	response, err := client.AlterConfigs(context.Background(), &kafka.AlterConfigsRequest{
		Resources: []kafka.AlterConfigRequestResource{{
			ResourceType: kafka.ResourceTypeTopic,
			ResourceName: at.Topic,
			Configs:      []kafka.AlterConfigRequestConfig{{Name: key, Value: value}},
		}},
	})
	if err != nil {
		return err
	}
	for _, refusal := range response.Errors {
		err = errors.Join(err, refusal)
	}
	return err
}

func produce(at driver.Target, codec string, values [][]byte) error {
	writer := kafka.Writer{Addr: kafka.TCP(at.Address), Topic: at.Topic}
	if err := writer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	var messages []kafka.Message
	for _, value := range values {
		messages = append(messages, kafka.Message{Value: value})
	}
	return errors.Join(writer.WriteMessages(context.Background(), messages...), writer.Close())
}

func consume(at driver.Target, reading driver.Reading) error {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{at.Address}, Topic: at.Topic, GroupID: reading.Group})
	for range reading.Count {
		message, err := reader.ReadMessage(context.Background()) // which also commits it
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", message.Value)
	}
	return reader.Close()
}
