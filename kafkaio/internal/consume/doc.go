// Package consume reads topics for the inbox: as a member of a consumer group, and outside it for replays.
//
// A record on its way in:
//
//  1. The inbox calls Consume. member.go joins the group and gets its partitions. The time until the next rebalance
//     is a generation.
//  2. start.go finds each partition's committed offset, or commits a first one. generation.go then calls the inbox
//     with that partition, in a goroutine of its own.
//  3. fetcher.go keeps one request in flight to each leader. It queues the batches undecoded, as chunks, and leaves
//     out partitions whose queue is full.
//  4. The inbox calls Fetch. partition.go has batch.Decoder turn chunks into records, without aborted records and
//     transaction markers.
//  5. The inbox calls Commit. committer.go sends the offsets of all waiting partitions in one request.
//
// At a rebalance the partitions' contexts end. Heartbeats and commits go on until the inbox has given up every
// partition, and then the member joins again.
//
// The files:
//
//   - source.go: checks the settings, and starts a member.
//   - member.go, coordinator.go: joins and leaves the group, through its coordinator.
//   - assign.go: shares partitions among the members, and encodes subscriptions and assignments.
//   - generation.go: runs the heartbeat, the metadata refresh and one worker for each partition.
//   - start.go: chooses the first offset of a new group.
//   - fetcher.go, fetch_request.go: fetches from each leader.
//   - partition.go: one assigned partition: its queue, Fetch and Commit.
//   - committer.go: commits offsets.
//   - faults.go: reports the fault that is nearest the cause to the inbox.
//   - replay.go: reads old records outside the group.
package consume
