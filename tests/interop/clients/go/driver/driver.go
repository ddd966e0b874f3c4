// Package driver is the command line that the Go drivers share. ../../README.md describes it.
package driver

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
)

// Target is the broker and the topic that a command is about.
type Target struct {
	Address, Topic string
}

// Reading is what the consume command asks for.
type Reading struct {
	Group            string
	Count            int
	ConsumerProtocol bool
}

// Actions are the commands as one client library does them.
type Actions struct {
	Create    func(at Target, partitions int) error
	Configure func(at Target, key, value string) error
	Produce   func(at Target, codec string, values [][]byte) error
	Consume   func(at Target, reading Reading) error
}

// Main runs the action that the program's arguments name.
func Main(actions Actions) {
	if len(os.Args) < 5 {
		log.Fatal("usage: ADDRESS COMMAND TOPIC ARGUMENT…")
	}
	if err := actions.run(os.Args[2], Target{os.Args[1], os.Args[3]}, os.Args[4:]); err != nil {
		log.Fatal(err)
	}
}

func (actions Actions) run(command string, at Target, rest []string) error {
	switch {
	case command == "create":
		partitions, err := strconv.Atoi(rest[0])
		if err != nil {
			return err
		}
		return actions.Create(at, partitions)
	case command == "configure" && len(rest) == 2:
		return actions.Configure(at, rest[0], rest[1])
	case command == "produce":
		input, err := io.ReadAll(os.Stdin)
		if err != nil {
			return err
		}
		return actions.Produce(at, rest[0], bytes.Split(bytes.TrimSuffix(input, []byte("\n")), []byte("\n")))
	case command == "consume" && len(rest) >= 2:
		count, err := strconv.Atoi(rest[1])
		if err != nil {
			return err
		}
		return actions.Consume(at, Reading{rest[0], count, len(rest) > 2 && rest[2] == "consumer"})
	}
	return fmt.Errorf("unknown command: %s %v", command, rest)
}
