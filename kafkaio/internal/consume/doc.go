// Package consume reads topics for the inbox: as a member of a consumer group, and outside it for replays.
//
// A record on its way in:
//
//  1. The inbox calls Consume. rebalance.go joins the group and gets its partitions.
//  2. holdings.go calls the inbox with each partition, in a goroutine of its own. The call lasts until the partition
//     goes to another member, or its log changes.
//  3. The inbox asks what Kafka knows of the partition, and says where to begin. position.go answers.
//  4. fetcher.go keeps one request in flight to each leader. It queues the batches undecoded, as chunks, and leaves
//     out partitions whose queue is full.
//  5. The inbox calls Fetch. partition.go has batch.Decoder turn chunks into records, without aborted records and
//     transaction markers.
//  6. The inbox calls Commit. committer.go sends the offsets of all waiting partitions in one request.
//
// A partition changes hands in two rebalances. The first takes it from its owner, who drains it and joins again; the
// second gives it to another. In an eager group, a member drains all its partitions before it joins.
// Heartbeats and commits go on throughout.
//
// One call of the inbox sees one log. Fetches and commits name the topic by id, and where a broker takes only names,
// fresh metadata confirms the id. A new leader is asked where the last epoch ended before anything is fetched from it.
//
// The files:
//
//   - source.go: checks the settings, and starts a member.
//   - member.go, rebalance.go, coordinator.go: keeps a place in the group, through its coordinator.
//   - assign.go, subscription.go: shares partitions among the members, and encodes what they tell each other.
//   - party.go, audit.go: tells strangers in the group apart, and finds them and partitions that nobody reads.
//   - holdings.go: starts and drains the work on each partition.
//   - topics.go: refreshes metadata, and follows topics' ids.
//   - partition.go, position.go: one assigned partition: its queue, and places in its log.
//   - fetcher.go, fetch_request.go: fetches from each leader, fairly and within the buffer.
//   - start.go: chooses the first offset of a new consumer.
//   - committer.go, offsets.go: commits offsets, and looks them up.
//   - batcher.go: lets many partitions share a request.
//   - faults.go: reports the fault that is nearest the cause to the inbox.
//   - replay.go: reads old records outside the group.
package consume
