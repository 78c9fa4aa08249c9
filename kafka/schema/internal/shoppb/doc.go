// Package shoppb has the Protobuf messages of the tests.
package shoppb

import "embed"

//go:generate protoc --go_out=. --go_opt=paths=source_relative money.proto shop.proto

// Files has the .proto files.
//
//go:embed *.proto
var Files embed.FS
