package account

// Shards counts where the shards of one consumer disagree.
type Shards struct {
	// Whole means that every shard is being checked.
	Whole bool
	// Untaken messages were passed over by all, and Repeated ones applied by several. The lists have the first.
	Untaken, Repeated                 int64
	UntakenMessages, RepeatedMessages []Message
}

// Reconcile takes each shard's outcomes of the same messages. Where one has a message, it is no other's fault to lack it,
// and their outcomes are changed to say so. It returns the indexes of the messages that several have claims for.
func (s *Shards) Reconcile(messages []Message, byShard [][]Outcome) (several []int) {
	for i, m := range messages {
		var n [outcomes]int
		for _, shard := range byShard {
			n[shard[i]]++
		}
		if n[Applied] > 1 {
			several = append(several, i)
		}
		if s.Whole && n[OtherShard] > 0 && n[OtherShard]+n[BeforeStart] == len(byShard) {
			if s.Untaken++; len(s.UntakenMessages) < MaxListed {
				s.UntakenMessages = append(s.UntakenMessages, m)
			}
		}
		if n[Applied]+n[Parked]+n[Discarded] == 0 {
			continue
		}
		for _, shard := range byShard {
			if o := shard[i]; o == Missing || o == Unplaced || o == Purged {
				shard[i] = OtherShard
			}
		}
	}
	return several
}

// Compare takes the times at which shards applied a message. A copy of a database has its original's claims,
// so those of one time are one effect.
func (s *Shards) Compare(m Message, appliedAt map[int64]bool) {
	if len(appliedAt) < 2 {
		return
	}
	if s.Repeated++; len(s.RepeatedMessages) < MaxListed {
		s.RepeatedMessages = append(s.RepeatedMessages, m)
	}
}
