// Package soak runs a relay and a consumer, each a process, under steady traffic, and fails
// if their use of anything grows. It needs Linux.
//
//	go test -tags soak -v -timeout 30m ./integration/soak -duration 20m -rate 500
package soak
