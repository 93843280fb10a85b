package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// start calls launch with the committed offset of each assigned partition, as soon as it has one.
//
// Where the group has none, one is chosen and committed first. The leader does that for
// all members, a whole topic in one commit. If each committed its own, a member could not tell a topic
// that another had just started from one that had been given more partitions.
func (g *generation) start(ctx context.Context, launch func(broker.Offsets)) {
	waiting := slices.Clone(g.assigned)
	var toChoose []broker.TopicPartition
	if !g.leaderSetsStarts {
		toChoose = g.assigned
	}
	for topic, count := range g.planned {
		toChoose = append(toChoose, broker.PartitionsOf(topic, count)...)
	}
	launchKnown := func(known broker.Offsets) {
		ready := broker.Offsets{}
		waiting = slices.DeleteFunc(waiting, func(tp broker.TopicPartition) bool {
			at, ok := known[tp]
			if ok {
				ready[tp] = at
			}
			return ok
		})
		launch(ready)
	}
	began := time.Now()
	for backoff := broker.NewBackoff(); ; {
		known, err := g.pool.Committed(ctx, g.group)
		if err == nil {
			launchKnown(known)
			err = g.commitStarts(ctx, toChoose, known)
			launchKnown(known)
		}
		if ctx.Err() != nil {
			return
		}
		done := err == nil && len(waiting) == 0
		if err == nil && !done && time.Since(began) > routineFor {
			err = fmt.Errorf("the group's leader has not chosen a start for %s; see that member's log", waiting[0])
		}
		if err != nil {
			err = fmt.Errorf("find where to start: %w", advise(err))
		}
		g.faults.set(part(rankStart, ""), err)
		if done || !backoff.Sleep(ctx) {
			return
		}
	}
}

// commitStarts commits a start for those of partitions that known lacks, and adds it to known.
// A topic that fails delays no other.
func (g *generation) commitStarts(ctx context.Context, partitions []broker.TopicPartition, known broker.Offsets) error {
	lacking := map[string][]broker.TopicPartition{}
	for _, tp := range partitions {
		if _, ok := known[tp]; !ok {
			lacking[tp.Topic] = append(lacking[tp.Topic], tp)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	topics := slices.Sorted(maps.Keys(lacking))
	md, err := g.pool.Metadata(ctx, topics...)
	if err != nil {
		return err
	}
	before := maps.Clone(known)
	var first error
	for _, topic := range topics {
		starts, why, err := g.chooseStart(ctx, md, lacking[topic], before)
		if err == nil {
			err = g.committer.commit(ctx, starts)
		}
		if err != nil {
			if first == nil {
				first = fmt.Errorf("topic %s: %w", topic, err)
			}
			continue
		}
		maps.Copy(known, starts)
		g.log.Info("the group had no offsets here, so its start was chosen and committed", "topic", topic, "partitions", len(starts), "start", why)
	}
	return first
}

// chooseStart decides for some partitions of one topic, given the offsets that the group has.
func (g *generation) chooseStart(ctx context.Context, md *broker.Metadata, partitions []broker.TopicPartition, known broker.Offsets) (starts broker.Offsets, why string, err error) {
	cfg, topic := g.cfg, partitions[0].Topic
	_, awaited := g.awaited.Load(topic)
	grown := slices.ContainsFunc(known.Sorted(), func(tp broker.TopicPartition) bool { return tp.Topic == topic })
	at, why := broker.LogStart, "earliest"
	switch {
	case !cfg.StartAtTime.IsZero():
		at, why = broker.Position(max(0, cfg.StartAtTime.UnixMilli())), "time "+cfg.StartAtTime.UTC().Format(time.RFC3339Nano)
	case cfg.StartAtLatest && !awaited && !grown: // or else its records are newer than the consumer
		at, why = broker.StableEnd, "latest"
	}
	if starts, err = g.pool.OffsetsAt(ctx, md, partitions, at); err != nil || cfg.StartFromGroup == "" || grown {
		return starts, why, err
	}
	theirs, err := g.pool.Committed(ctx, cfg.StartFromGroup)
	if err != nil {
		return nil, "", err
	}
	if len(theirs) == 0 && len(known) == 0 {
		// To fall back on the earliest offset would apply all history again because of a typing error.
		return nil, "", errors.New("the group named by StartFromGroup, " + cfg.StartFromGroup + ", has no offsets; check its name, or choose another start")
	}
	copied := 0
	for tp := range starts {
		if at, ok := theirs[tp]; ok {
			starts[tp] = at
			copied++
		}
	}
	why = "group " + cfg.StartFromGroup
	if copied < len(starts) {
		why += fmt.Sprintf(", and earliest on %d partitions where it has no offset", len(starts)-copied)
	}
	return starts, why, nil
}
