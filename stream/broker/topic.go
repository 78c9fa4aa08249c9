package broker

import (
	"runtime"
	"sync"
	"unsafe"
	"weak"
)

// topics has the topic of each function that DeclareTopic has returned, for as long as the
// function lives. Programs pass such functions around as plain func values, which have no
// room for anything else.
var topics sync.Map // weak.Pointer[byte] to string

// DeclareTopic returns a function that calls build, and for which [DeclaredTopic] returns topic.
// An adapter's Encode uses it, so that its Send can check the topic before anything is consumed.
func DeclareTopic[T, M any](topic string, build func(T) (M, error)) func(T) (M, error) {
	declared := func(value T) (M, error) { return build(value) }
	key := weak.Make(closureOf(declared))
	topics.Store(key, topic)
	runtime.AddCleanup(closureOf(declared), topics.Delete, any(key))
	return declared
}

// DeclaredTopic returns the topic of a function that came from [DeclareTopic].
func DeclaredTopic[T, M any](build func(T) (M, error)) (topic string, ok bool) {
	for key, value := range topics.Range {
		if closure := key.(weak.Pointer[byte]).Value(); closure != nil && closure == closureOf(build) {
			return value.(string), true
		}
	}
	return "", false
}

// closureOf returns the identity of a function value, which is a pointer to its closure.
func closureOf[T, M any](f func(T) (M, error)) *byte { return *(**byte)(unsafe.Pointer(&f)) }
