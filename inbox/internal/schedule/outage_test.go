package schedule

import "testing"

func TestOutage_HoldsBoundedMemoryAndStopsNoOtherTopic(t *testing.T) {
	s := New[*message](Limits{Workers: 8, MaxBufferedBytes: 2000}, func(KeyID) bool { return false })
	other := s.Open("other", 1)
	var stuck []*Partition[*message]
	for range 50 {
		stuck = append(stuck, s.Open("stuck", 1))
	}
	fetches := func(p *Partition[*message]) bool {
		s.Want(p, false)
		got, _ := s.NextFetch()
		s.Withdraw(p)
		return got == p
	}
	const batch = 300 // far more than a partition's share
	for _, p := range stuck {
		if fetches(p) {
			s.SetUnread(p, batch)
		}
	}
	s.Recheck(start)
	if held := s.bytes + s.blockedBytes; held == 0 || held >= 1000+batch {
		t.Errorf("the outage holds %d bytes of a share of 1000", held)
	}
	if !fetches(other) {
		t.Error("another topic cannot fetch")
	}
	s.Close(stuck[0])
	for _, p := range stuck[1:] {
		s.SetUnread(p, 0)
	}
	if topic := s.topics["stuck"]; s.bytes != 0 || s.blockedBytes != 0 || topic.outages != 0 || !fetches(stuck[49]) {
		t.Errorf("afterwards %d bytes are held, %d are blocked, and there are %d outages", s.bytes, s.blockedBytes, topic.outages)
	}
}
