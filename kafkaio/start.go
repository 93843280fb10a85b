package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// start calls launch with the committed offset of each assigned partition, as soon as it has one.
//
// Where the group has none, one is chosen and committed ("pinned") first. The leader does that for
// all members, a whole topic in one commit. If each pinned its own, a member could not tell a topic
// that another had just pinned from one that had been given more partitions.
func (g *generation) start(ctx context.Context, launch func(offsets)) {
	waiting := slices.Clone(g.assigned)
	var duty []topicPartition
	if !g.leaderPins {
		duty = g.assigned
	}
	for topic, count := range g.planned {
		duty = append(duty, partitionsOf(topic, count)...)
	}
	launchKnown := func(known offsets) {
		ready := offsets{}
		waiting = slices.DeleteFunc(waiting, func(tp topicPartition) bool {
			at, ok := known[tp]
			if ok {
				ready[tp] = at
			}
			return ok
		})
		launch(ready)
	}
	began := time.Now()
	for pause := newBackoff(); ; {
		known, err := g.pool.committed(ctx, g.group)
		if err == nil {
			launchKnown(known)
			err = g.pin(ctx, duty, known)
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
		g.health.set(concern{rank: rankStart}, err)
		if done || !pause.Sleep(ctx) {
			return
		}
	}
}

// pin commits a start for those of partitions that known lacks, and adds it to known.
// A topic that fails holds up no other.
func (g *generation) pin(ctx context.Context, partitions []topicPartition, known offsets) error {
	unpinned := map[string][]topicPartition{}
	for _, tp := range partitions {
		if _, ok := known[tp]; !ok {
			unpinned[tp.topic] = append(unpinned[tp.topic], tp)
		}
	}
	if len(unpinned) == 0 {
		return nil
	}
	topics := slices.Sorted(maps.Keys(unpinned))
	l, err := g.pool.layout(ctx, topics...)
	if err != nil {
		return err
	}
	before := maps.Clone(known)
	var first error
	for _, topic := range topics {
		starts, why, err := g.chooseStart(ctx, l, unpinned[topic], before)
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
func (g *generation) chooseStart(ctx context.Context, l *layout, partitions []topicPartition, known offsets) (starts offsets, why string, err error) {
	cfg, topic := &g.source.cfg, partitions[0].topic
	_, awaited := g.awaited.Load(topic)
	grown := slices.ContainsFunc(known.sorted(), func(tp topicPartition) bool { return tp.topic == topic })
	at, why := logStart, "earliest"
	switch {
	case !cfg.StartAtTime.IsZero():
		at, why = moment(max(0, cfg.StartAtTime.UnixMilli())), "time "+cfg.StartAtTime.UTC().Format(time.RFC3339Nano)
	case cfg.StartAtLatest && !awaited && !grown: // or else its records are newer than the consumer
		at, why = stableEnd, "latest"
	}
	if starts, err = g.pool.offsetsAt(ctx, l, partitions, at); err != nil || cfg.StartFromGroup == "" || grown {
		return starts, why, err
	}
	theirs, err := g.pool.committed(ctx, cfg.StartFromGroup)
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
