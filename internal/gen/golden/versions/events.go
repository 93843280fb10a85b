// Package versions has an event that changed four times, with every form of upgrade function.
package versions

import (
	"errors"
	"strings"
)

//go:generate go tool outboxgen

// snippet: upgrade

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

// snippet: end

//outbox:event customer.joined topic=customers key=ID id=ID version=3
type CustomerJoinedV3 struct {
	ID    string   `json:"id"`
	Names []string `json:"names"`
}

//outbox:upgrade
func (old CustomerJoinedV2) listNames() CustomerJoinedV3 {
	return CustomerJoinedV3{ID: old.ID, Names: []string{old.First, old.Last}}
}

// Validate refuses a first name that is empty.
func (e *CustomerJoinedV3) Validate() error {
	if len(e.Names) == 0 || e.Names[0] == "" {
		return errors.New("there is no first name")
	}
	return nil
}

//outbox:event customer.joined topic=customers key=CustomerID id=CustomerID version=4
type CustomerJoinedV4 struct {
	CustomerID string   `json:"customer_id"`
	Names      []string `json:"names"`
}

//outbox:upgrade
func renameID(old *CustomerJoinedV3) *CustomerJoinedV4 {
	return &CustomerJoinedV4{CustomerID: old.ID, Names: old.Names}
}

// CustomerJoined is the newest version.
//
//outbox:event customer.joined topic=customers key=CustomerID id=CustomerID version=10
type CustomerJoined struct {
	CustomerID string `json:"customer_id"`
	Greeting   string `json:"greeting"`
}

//outbox:upgrade
func (old *CustomerJoinedV4) greet() (*CustomerJoined, error) {
	return &CustomerJoined{CustomerID: old.CustomerID, Greeting: "Dear " + strings.Join(old.Names, " ")}, nil
}
