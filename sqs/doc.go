// Package sqs connects streams to Amazon SQS, with standard and FIFO queues.
//
// [Receive] deletes a message only once it has been processed, skipped or moved, and keeps it
// invisible until then. A [Sender] sends in batches: through [Send] in a pipeline,
// [Sender.SendMessage] one at a time, or [Sender.Endpoint] for moves.
//
// Wherever a queue is named, its name, its URL or its ARN will do.
package sqs
