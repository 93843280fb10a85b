package admin

import (
	"strings"
	"testing"
)

func TestQuotaIsAWarningWithoutAnAlert(t *testing.T) {
	t.Parallel()
	topic := TopicStatus{Name: "orders", Reason: "quota", Error: "over its quota"}
	r := statusReader{Status: Status{Topics: []TopicStatus{topic}}}
	r.diagnoseRelay()
	if len(r.Problems) != 1 || r.Problems[0].Level != Warning || !strings.Contains(r.Problems[0].Fix, "Raise the quota") || topic.relayWaits() {
		t.Errorf("the problems are %+v, and the alert is %t", r.Problems, topic.relayWaits())
	}
}
