package pgio

import (
	"errors"
	"net"
	"testing"
)

// A listener that reconnected while stopping would get a lingering socket, and hold up the stop.
func TestAStoppedListenerCannotReconnect(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	d := &dialer{ctx: t.Context(), single: true}
	d.established()
	if _, err := d.Dial("tcp", l.Addr().String()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v, want a refusal", err)
	}
}
