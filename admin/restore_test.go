//go:build faults

package admin_test

import (
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestEffectOnce_ARestoreInPlaceUnderRunningProcessesNeedsOnlyAdopt(t *testing.T) {
	d := deskAt(t, rig.NewIn(t, testenv.OwnDB(t), time.Millisecond))
	d.Start()
	d.Send("a", "k", "a")
	d.AwaitEffects("a")
	d.Await(0, `outbox`)
	dump := d.Dump()
	d.Send("b", "k", "b")
	d.AwaitEffects("a", "b")

	dump.RestoreInPlace()
	d.Send("c", "k", "c")
	testenv.Must(t, d.Submit("order-1", "ok"))
	for _, process := range []string{"cannot work: history", "Consumer billing reports"} {
		d.awaitProblem(admin.Fault, process)
	}
	if len(d.Effects()) != 1 || d.Calls.Load() != 0 || d.status().Outbox.Backlog != 1 {
		t.Fatalf("work went on: effects %q, %d calls", d.Effects(), d.Calls.Load())
	}
	d.adopt(admin.Adoption{As: admin.AsRestored}, admin.Intent{})
	d.AwaitEffects("a", "b", "c")
	testenv.Must(t, d.Submit("order-2", "ok"))
	d.Await(1, `operation WHERE key = 'order-2' AND state = 'succeeded'`)
}
