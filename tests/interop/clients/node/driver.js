// The driver for KafkaJS, whose only built-in codec is gzip. ../README.md has the command line.

import { argv, stdin, stdout } from "node:process";
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

const { CompressionTypes, ConfigResourceTypes, Kafka, logLevel } = kafkajs;
const CODECS = new Map([
  ["none", CompressionTypes.None],
  ["gzip", CompressionTypes.GZIP],
]);

const [address, command, topic, ...rest] = argv.slice(2);
// Its notices would go to standard output, among the values.
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.ERROR });

/**
 * @template {{connect(): Promise<void>, disconnect(): Promise<void>}} Client
 * @param {Client} client
 * @param {(client: Client) => Promise<unknown>} use
 */
async function connected(client, use) {
  await client.connect();
  await use(client);
  await client.disconnect();
}

/** @param {number} numPartitions */
function create(numPartitions) {
  return connected(kafka.admin(), (admin) => admin.createTopics({ topics: [{ topic, numPartitions }] }));
}

/**
 * @param {string} name
 * @param {string} value
 */
function configure(name, value) {
  const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries: [{ name, value }] }];
  return connected(kafka.admin(), (admin) => admin.alterConfigs({ resources, validateOnly: false }));
}

/** @param {string} codec */
async function produce(codec) {
  const lines = (await text(stdin)).trimEnd().split("\n");
  const record = { topic, compression: CODECS.get(codec), messages: lines.map((value) => ({ value })) };
  await connected(kafka.producer(), (producer) => producer.send(record));
}

/**
 * @param {string} groupId
 * @param {number} count
 */
function consume(groupId, count) {
  return connected(kafka.consumer({ groupId }), async (consumer) => {
    await consumer.subscribe({ topics: [topic], fromBeginning: true });
    // Disconnecting finishes the batch at hand, and commits it.
    await new Promise((resolve, reject) => {
      let seen = 0;
      /** @type {import("kafkajs").EachMessageHandler} */
      const eachMessage = async ({ message }) => {
        stdout.write(`${message.value}\n`);
        if (++seen === count) resolve(undefined);
      };
      consumer.run({ eachMessage }).catch(reject);
    });
  });
}

if (command === "create") await create(Number(rest[0]));
else if (command === "configure") await configure(rest[0], rest[1]);
else if (command === "produce") await produce(rest[0]);
else if (command === "consume") await consume(rest[0], Number(rest[1]));
else throw new Error(`unknown command: ${command}`);
