package executor

import (
	"time"
)

// This is the one rule for how old a check may be. It covers scans, container checks and dry runs.
//
// A check counts for an item if it began at most its maximum age before the item's turn. That age grows
// with the size of a scan, so that scanning stays a small part of a large job. While the item
// then queues behind other requests, the check lasts four times that age, or four times as long as it took.
const (
	baseAge      = 250 * time.Millisecond
	agePerObject = 50 * time.Microsecond
	agePerList   = time.Millisecond
	lifeMultiple = 4
)

// check is when something was last confirmed in the cluster. The zero value is never fresh.
type check struct {
	began   time.Time
	maxAge  time.Duration
	expires time.Time
}

func newCheck(began, ended time.Time, objects, lists int) check {
	maxAge := baseAge + time.Duration(objects)*agePerObject + time.Duration(lists)*agePerList
	life := lifeMultiple * max(maxAge, ended.Sub(began))
	return check{began: began, maxAge: maxAge, expires: ended.Add(life)}
}

func (c check) isFresh(turn, now time.Time) bool {
	return turn.Sub(c.began) <= c.maxAge && now.Before(c.expires)
}

// isScanned reports whether the last scan of a namespace or, with "", of the cluster is fresh for a turn.
func (s *State) isScanned(namespace string, turn time.Time) bool {
	return s.lastScan(namespace).isFresh(turn, s.now)
}

func (s *State) lastScan(namespace string) check {
	own, whole := s.reads.scans[namespace], s.reads.scans[""]
	if whole.began.After(own.began) {
		return whole
	}
	return own
}
