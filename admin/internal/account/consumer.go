package account

import "slices"

// An Outcome is what a consumer did with a message.
type Outcome int

// The outcomes. Those before Missing leave the question open.
const (
	Unchecked    Outcome = iota // its database did not answer
	Unplaced                    // it has no claim, and no position shows whether it was read
	Unidentified                // it has no claim under the id that it seems to have
	Reused                      // the claim of its id is for another topic, key or type
	Expired                     // Kafka has removed it, and its id with it
	Purged                      // its claim may have been purged
	Missing
	Applied
	Parked
	Discarded
	Ignored
	OtherShard
	BeforeStart
	Pending
	outcomes
)

// A Claim is what a consumer's claims and parked messages say of a message.
type Claim string

// The claims.
const (
	NoClaim        Claim = "none"
	OtherClaim     Claim = "other"
	AppliedClaim   Claim = "applied"
	ParkedClaim    Claim = "parked"
	DiscardedClaim Claim = "discarded"
)

// Progress is what a consumer's database says of the messages that have no claim.
// It must be from the claims' snapshot, or a message that was applied in between would look missing.
type Progress struct {
	// Positions is nil for a consumer that stores none. A partition that is not in it has yet to be started.
	Positions map[int]Position
	// Ranges are by partition.
	Ranges  map[int][]Noted
	Stopped bool
	// Passed, unless nil, reports whether it is a shard that left a message to another.
	Passed func(Message) bool
	// Renames means that its extractor has given some record another id or type than its headers do.
	Renames bool
	// Types has those that it handles or has handled, with AnyType for a handler of all.
	Types []string
	// PurgedThrough has the newest Time that was purged, by type. That of AnyType is for all.
	PurgedThrough map[string]int64
	// PurgedUndated means that some claim without a time was purged.
	PurgedUndated bool
}

const (
	// AnyType stands for all types.
	AnyType = "*"
	// Unhandled stands for the types that have no handler.
	Unhandled = "\t"
)

// A Position is the offset that a consumer reads next, and that at which it began. Chosen means that its settings said so.
type Position struct {
	Next, Floor int64
	Chosen      bool
	// Epoch is that of the record before Next, or negative.
	Epoch int32
}

// A Noted is offsets among which a consumer has recorded an outcome without claims, for the messages of a type.
type Noted struct {
	From, To int64
	Type     string
	// Outcome is Ignored, Pending for a replay that has yet to get there, or Missing for what expired unread.
	Outcome Outcome
}

// Ahead reports whether the consumer has yet to get to a message. One of a later epoch than its position has taken
// the offset of a record that Kafka lost, and the consumer will go back for it.
func (p *Progress) Ahead(m Message) bool {
	at, started := p.Positions[m.Partition]
	return p.Positions != nil && (!started || m.Offset >= at.Next || 0 <= at.Epoch && at.Epoch < m.Epoch)
}

func (p *Progress) handles(m Message) bool {
	return len(p.Types) == 0 || slices.Contains(p.Types, m.Type) || slices.Contains(p.Types, AnyType)
}

func (p *Progress) noted(m Message, as Outcome) bool {
	return slices.ContainsFunc(p.Ranges[m.Partition], func(n Noted) bool {
		return n.Outcome == as && n.From <= m.Offset && m.Offset < n.To &&
			(n.Type == m.Type || n.Type == AnyType || n.Type == Unhandled && !p.handles(m))
	})
}

func (p *Progress) purged(m Message) bool {
	if m.Time == 0 {
		return p.PurgedUndated
	}
	return m.Time <= max(p.PurgedThrough[m.Type], p.PurgedThrough[AnyType])
}

// A Consumer counts what one consumer did.
type Consumer struct {
	Counts [outcomes]int64
	// Missed has the first missing messages, and Replays the offsets of all that Kafka still has.
	Missed  []Message
	Replays []Range
	// growing has, by partition, the index of the replay that the next missing message joins.
	growing map[int]int

	// reads has the formats by whose ids some claim has been found.
	reads [formats]bool
}

// Judge counts messages, by their claims. p may be nil if none is NoClaim or OtherClaim.
func (c *Consumer) Judge(messages []Message, claims []Claim, p *Progress) {
	c.Count(messages, c.Outcomes(messages, claims, p), p)
}

// Outcomes is the first half of [Consumer.Judge].
func (c *Consumer) Outcomes(messages []Message, claims []Claim, p *Progress) []Outcome {
	for i, m := range messages {
		c.reads[m.Format] = c.reads[m.Format] || claims[i] != NoClaim
	}
	found := make([]Outcome, len(messages))
	for i, m := range messages {
		found[i] = c.outcome(m, claims[i], p)
	}
	return found
}

// Count is the second half.
func (c *Consumer) Count(messages []Message, found []Outcome, p *Progress) {
	for i, m := range messages {
		outcome := found[i]
		switch c.Counts[outcome]++; {
		case outcome == Missing:
			c.miss(m)
		case (outcome == Ignored && p.handles(m) || outcome == Purged) && len(c.Replays) < MaxListed:
			delete(c.growing, m.Partition) // a replay would apply what a person dismissed, or park what was applied
		}
	}
}

func (c *Consumer) outcome(m Message, claim Claim, p *Progress) Outcome {
	switch claim {
	case AppliedClaim:
		return Applied
	case ParkedClaim:
		return Parked
	case DiscardedClaim:
		return Discarded
	}
	at, started := p.Positions[m.Partition]
	ahead := p.Ahead(m)
	switch {
	case at.Chosen && m.Offset < at.Floor:
		return BeforeStart
	case m.ID == "" && (p.noted(m, Missing) || started && ahead && p.Stopped): // a running one's position trails its work
		return Missing
	case m.ID == "":
		return Expired
	case ahead, p.noted(m, Pending):
		return Pending
	case p.Passed != nil && p.Passed(m):
		return OtherShard
	case p.noted(m, Ignored):
		return Ignored
	case p.Renames, m.Format == NoID, m.Format > Header && !c.reads[m.Format]: // its type is as much a guess as its id
		return Unidentified
	case !p.handles(m) && (started || c.reads[m.Format]): // only a position would tell of an extractor that renames
		return Ignored
	case claim == OtherClaim:
		return Reused
	case p.purged(m):
		return Purged
	case !started || m.Offset < at.Floor:
		return Unplaced
	}
	return Missing
}

func (c *Consumer) miss(m Message) {
	if len(c.Missed) < MaxListed {
		c.Missed = append(c.Missed, m)
	}
	if m.ID == "" {
		return
	}
	if i, known := c.growing[m.Partition]; known {
		r := &c.Replays[i]
		r.From, r.To = min(r.From, m.Offset), max(r.To, m.Offset+1)
		return
	}
	if c.growing == nil {
		c.growing = map[int]int{}
	}
	c.growing[m.Partition], c.Replays = len(c.Replays), append(c.Replays, Range{m.Partition, m.Offset, m.Offset + 1})
}
