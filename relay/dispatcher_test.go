package relay

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/internal/plan"
)

// If the read timed out first, each term would send the same messages again and delete none.
func TestNoStall_DeletesDoNotWaitForABacklogsReadThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &lease{ctx: t.Context()}
		l.until.Store(new(time.Now().Add(time.Hour)))
		d := &dispatcher{ctx: t.Context(), lease: l, wake: newSignals(), planner: plan.New(plan.DefaultLimits(), plan.Held{})}
		for seq := range int64(2) {
			d.update(func(p *plan.Planner, now time.Time) {
				p.Admit(&plan.Page{Rows: []plan.Row{{Seq: seq, Message: transport.Message{Topic: "a"}}}, Bytes: 100, End: relaydata.AtLimit}, now)
				if seq == 0 {
					p.Routed(p.StartLookup(now), []transport.Route{{Leaders: []string{"broker"}}}, now, now)
					layout, _ := p.TakeWrite(now)
					p.Written(&layout)
				}
				p.Admit(&plan.Page{Bytes: 1 << 20, End: relaydata.AtLimit}, now) // enough is read ahead
				for _, req := range p.Requests(now) {
					req.Batches[0].Sent = len(req.Batches[0].Messages)
					p.Answered(req, now)
				}
			})
			start := time.Now()
			d.wake.write.Wait(t.Context(), defaultIntervals.statement)
			if write, _ := d.takeWrite(); len(write.Sent) != 1 || time.Since(start) != backlogCollectFor {
				t.Errorf("%d deletes were written after %v", len(write.Sent), time.Since(start))
			}
		}
	})
}
