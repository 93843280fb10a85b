// Package golden tests outboxgen's output. Each folder below is a user's package with its generated
// files committed, so the usual build, vet and lint cover them, and the tests here run them.
//
// After changing the generator, run `go generate ./internal/gen/golden/...` and review the difference.
package golden
