// Package stream composes and runs at-least-once pipelines.
//
// A [Stream] is an immutable description. Nothing happens until [Stream.Run], and each Run
// subscribes anew. Operators that change the element type are functions; the rest are methods.
//
// # Elements
//
// An element is a value on its way through a stream, tied to the message that it came from. To
// settle it is to record how it has ended: an ack says that it is finished, so that its broker need
// not deliver it again, and a nack that it has failed. The stream settles elements for you, unless
// you use [Stream.Subscribe] or write an operator.
//
// # Lanes
//
// A lane is a source's ordered sequence of elements, such as a Kafka partition or an MQTT
// connection. After [ConcurrentByKey], each key takes the place of a lane for order. Lanes run
// concurrently, so the functions given to operators can be called concurrently. Within a lane,
// an element passes through the steps by plain function calls, and a step that blocks slows its
// source down.
//
// Unless its comment says otherwise, an operator keeps the order of each lane, adds no
// concurrency, buffers nothing, and leaves the ack to the end of the stream.
//
// # Failures
//
// A step is a place where your code runs. It fails when that code returns an error or
// panics, or when its send is refused. The operators whose names begin with OnError cover
// the steps before them, like a catch, and the nearest is asked first. A failure that
// nothing handles is emitted: the subscription ends with a [StepError], and the element is
// left for its broker to deliver again.
//
// Shutdown and revocation are not failures. Once either has begun, an attempt that fails is
// not charged, skipped or moved: its element is left to be delivered again.
//
// # Extending
//
// [Operate] makes an operator, and package lane tells one about the life of the lanes. Package
// broker is for adapters, which connect through [FromSource] and [Send], and package observe is
// for metrics and traces.
package stream
