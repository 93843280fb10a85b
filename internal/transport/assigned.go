package transport

import (
	"context"
	"errors"
	"time"
)

// An Assigned is a partition that the group has given to this member, for one call of work.
// It stands for one log: if the topic is made anew, or the log loses records that were fetched, the call's
// context ends with [ErrLogChanged] as its cause, commits fail, and a new call follows.
//
// The methods that ask Kafka wait through outages, report their faults, and fail only when ctx ends.
type Assigned interface {
	Partition

	// Describe tells what Kafka knows of the partition.
	Describe(ctx context.Context) (Log, error)
	// DescribeOther is Describe for another partition of the topic, whoever has it. It makes one attempt.
	// One that does not exist is empty.
	DescribeOther(ctx context.Context, partition int) (Log, error)
	// FirstOffset returns where the source's settings start a consumer that has never read the partition.
	// It may commit that, as a [Log.Chosen], on partitions of the topic that have no commit.
	FirstOffset(ctx context.Context) (Start, error)
	// OffsetAt returns the first offset whose record's time is at or after t, or else the end.
	OffsetAt(ctx context.Context, t time.Time) (int64, error)
	// Validate takes a position in this topic, and returns the offset from which the log may hold records that
	// its reader has not seen. That is at.Next unless the log has lost its tail. Where epochs cannot tell,
	// a position past the end gives the log's start.
	Validate(ctx context.Context, at Position) (int64, error)

	// Begin sets where fetching starts. Call it once, before Await or Fetch. Without it, fetching starts at
	// the group's commit as far as that is valid, or else at FirstOffset. An offset before the log's start
	// shows as Fetched.Lost. Give an epoch only with an offset that Validate left as it was.
	Begin(at Position)
	// PositionAt adds the epoch to an offset from the beginning up to the last Fetched.Next. It does no I/O.
	PositionAt(next int64) Position
	// CommitMarked is Commit with metadata of at most 1,000 bytes. The offset may be lower than the last.
	CommitMarked(ctx context.Context, next int64, mark string) error
}

// ErrLogChanged ends the work on a partition whose offsets have come to mean other records.
var ErrLogChanged = errors.New("the topic was made anew, or the partition lost records")

// NoEpoch stands for a leader epoch that is not known.
const NoEpoch = -1

// A Position is a place in a log.
type Position struct {
	// Next is the first offset that is yet to be handled.
	Next int64
	// Epoch is the leader epoch of the record before it, or NoEpoch.
	Epoch int32
}

// A Log is a partition as Kafka knew it at some moment in the present call of work.
type Log struct {
	Group string
	// ClusterID and TopicID are empty where the brokers have none.
	ClusterID, TopicID string
	// Partitions is how many the topic has.
	Partitions int
	// Start is the first offset that the partition holds, and End the next that it will give out.
	Start, End int64
	// Commit is the group's commit, or nil. It was read before End.
	Commit *Commit
	// Chosen means that the group has only a start that FirstOffset committed, here or in another member.
	// That is neither progress nor a person's reset, so Commit is nil. FirstOffset returns it.
	Chosen bool
}

// A Commit is a group's stored offset.
type Commit struct {
	Position
	// Mark is the commit's metadata, which any client may have written.
	Mark string
}

// A Start is where a new consumer begins.
type Start struct {
	Offset int64
	// Inherited means that it is another group's offset.
	Inherited bool
}
