package inbox

import "time"

// This file is the dispatcher as a partition's own goroutines use it.

func (x *dispatcher) open(p *partition) {
	x.change(func(s *scheduler) {
		p.queue = s.Open(p.source.Topic(), x.routes.fitting(p.source.Topic()))
		x.partitions[p.queue] = p
	})
}

// close waits for a stopped partition's workers and its fetch. What is not done then holds the offset back.
func (x *dispatcher) close(p *partition) {
	x.change(func(*scheduler) { p.queue.Suspend() })
	p.running.Wait()
	x.change(func(s *scheduler) {
		s.Close(p.queue)
		delete(x.partitions, p.queue)
	})
}

// want has p.room get a limit once p may fetch. With reserve, fetched must follow.
func (x *dispatcher) want(p *partition, reserve bool) {
	x.change(func(s *scheduler) { s.Want(p.queue, reserve) })
}

func (x *dispatcher) withdraw(p *partition, reserve bool) {
	x.change(func(s *scheduler) {
		if s.Withdraw(p.queue) {
			return
		}
		if <-p.room; reserve {
			s.Fetched(p.queue, 0)
		}
	})
}

func (x *dispatcher) fetched(p *partition, bytes int) {
	x.change(func(s *scheduler) { s.Fetched(p.queue, bytes) })
}

// add queues ds. unread is the size of the records from next on that p keeps through an outage.
func (x *dispatcher) add(p *partition, ds []*delivery, next int64, unread int) {
	x.change(func(s *scheduler) {
		s.Add(p.queue, ds, next, time.Now())
		s.SetUnread(p.queue, unread)
		p.noteOffset()
	})
}

// noteOffset passes the offset on to be committed. It needs the dispatcher's lock.
func (p *partition) noteOffset() {
	if next := p.queue.Next(); p.next.Swap(next) != next {
		p.moved.Wake()
	}
}

func (x *dispatcher) mayGather(p *partition) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.scheduler.MayGather(p.queue)
}

func (x *dispatcher) mayBlock(p *partition) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.scheduler.MayBlock(p.queue)
}

// recheck follows a change in what some message's entry.Waits says.
func (x *dispatcher) recheck() { x.change(func(s *scheduler) { s.Recheck(time.Now()) }) }
