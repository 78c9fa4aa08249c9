package rabbitmq

// FromSource is what an endpoint makes of a message.
var FromSource = fromSource
