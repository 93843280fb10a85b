package devserver

import (
	"runtime"
	"testing"
)

func TestAPortIsNotGivenAgainBeforeItsServerListens(t *testing.T) {
	port, err := FreePort()
	if err != nil {
		t.Fatal(err)
	}
	runtime.GC() // which closes a socket that nothing holds
	// Only the kernel is asked, as in another program.
	if reserve(port) == nil {
		t.Errorf("port %d was given twice", port)
	}
	if err := tryPort(port); err != nil {
		t.Errorf("its server cannot listen: %v", err)
	}
}
