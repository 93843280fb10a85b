// Package events is a user's package from the time of outbox.GeneratedCodeVersion1. Never generate it again.
package events

import (
	"errors"
	"strings"
)

//outbox:event customer.joined topic=customers key=ID id=ID version=1
type CustomerJoinedV1 struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

//outbox:event customer.joined topic=customers key=ID id=ID version=2
type CustomerJoinedV2 struct {
	ID    string `json:"id"`
	First string `json:"first"`
	Last  string `json:"last"`
}

//outbox:upgrade
func splitName(old CustomerJoinedV1) (CustomerJoinedV2, error) {
	first, last, ok := strings.Cut(old.Name, " ")
	if !ok {
		return CustomerJoinedV2{}, errors.New("the name has one word")
	}
	return CustomerJoinedV2{ID: old.ID, First: first, Last: last}, nil
}

//outbox:event customer.joined topic=customers key=ID id=ID version=3
type CustomerJoined struct {
	ID       string `json:"id"`
	Greeting string `json:"greeting"`
}

//outbox:upgrade
func (old *CustomerJoinedV2) greet() *CustomerJoined {
	return &CustomerJoined{ID: old.ID, Greeting: "Dear " + old.First}
}

//outbox:event seat.booked topic=seats key=Hall,Row id=Hall,Row,Seat content-type=application/vnd.seat+json
type SeatBooked struct {
	Hall string `json:"hall"`
	Row  int    `json:"row"`
	Seat uint8  `json:"seat"`
}

// Validate refuses a row that no hall has.
func (e SeatBooked) Validate() error {
	if e.Row < 1 {
		return errors.New("rows count from 1")
	}
	return nil
}
