// Package broker is for the authors of adapters, which connect Aloe to a kind of broker.
// Applications need only the settings that adapters share, such as [NackMode].
//
// An adapter has up to three parts:
//
//   - A [Source] receives. It opens a [Lane] on its [Outlet] for each series of messages that keeps
//     its order, pushes the messages into it, and learns through each one's [Origin] how it has ended.
//   - A [Sender] sends, and reports the broker's answer for each message.
//   - [NewEndpoint] makes a destination for dead letters out of a sender.
//
// The rest of the package is what adapters would otherwise each write, such as [Backoff], [Budget]
// and [TLS]. docs/adapters.md is the guide, and package brokertest checks the result.
package broker
