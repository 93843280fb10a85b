package state

// An Unadopted says why a database waits for `postroom adopt`. It is empty if the database does not.
type Unadopted string

// The reasons to wait.
const (
	Elsewhere Unadopted = "elsewhere"
	Stale     Unadopted = "stale"
	Clone     Unadopted = "clone"
)

// Text gives the reason as a clause.
func (u Unadopted) Text() string {
	return map[Unadopted]string{
		Elsewhere: "the schema was restored, copied or moved from where it last worked",
		Stale:     "the database was recovered or promoted from a state that is minutes old or older",
		Clone:     "another database with the same schema id is at work",
	}[u]
}

// An Adoption is a person's answer to what a database is.
type Adoption string

// The answers.
const (
	AsMoved    Adoption = "moved"
	AsRestored Adoption = "restored"
	AsCopy     Adoption = "copy"
)

// Adoptions lists the answers.
var Adoptions = []Adoption{AsMoved, AsRestored, AsCopy}

// Text says when the answer is the right one.
func (a Adoption) Text() string {
	return map[Adoption]string{
		AsMoved:    "It replaces the original, and has every one of its commits.",
		AsRestored: "It replaces the original, and may lack its last commits.",
		AsCopy:     "The original goes on, and this one is for staging or tests.",
	}[a]
}

// An Evidence is what showed that commits were lost.
type Evidence string

// The kinds of evidence.
const (
	WriteMissing Evidence = "write_missing"
	OffsetAhead  Evidence = "offset_ahead"
	Unvouched    Evidence = "unvouched"
	Restored     Evidence = "restored"
)

// Text gives the evidence as a clause.
func (e Evidence) Text() string {
	return map[Evidence]string{
		WriteMissing: "a running process missed a write that the database had acknowledged",
		OffsetAhead:  "Kafka's offsets were ahead of the database's positions",
		Unvouched:    "after a failover, not every worker could show that nothing was lost",
		Restored:     "the database was adopted as restored",
	}[e]
}
