package inboxtest_test

import (
	"testing"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/outbox"
)

func Example() {
	var (
		t  *testing.T   // the test's
		in *inbox.Inbox // with a handler that fails once
	)
	billing := inboxtest.New(t, in)
	if got := billing.Deliver(outbox.Message{Topic: "orders", Key: []byte("ORD-1042")}); got.Result != inbox.Retrying {
		t.Fatalf("the first attempt was %s", got.Result)
	}
	billing.Retry()
	if parked := billing.Parked(); len(parked) > 0 {
		t.Fatalf("still parked: %+v", parked)
	}
}
