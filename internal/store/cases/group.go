package cases

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/session"
)

// A GroupKey is what the cases of one kind share that need a person for one cause.
type GroupKey struct {
	Name, Reason, Cause string
}

// Hash identifies the group without giving away its cause. It must agree with findGroupSQL.
func (k GroupKey) Hash() string {
	sum := sha256.Sum256([]byte(k.Name + "\n" + k.Reason + "\n" + k.Cause))
	return hex.EncodeToString(sum[:6])
}

const findGroupSQL = `
SELECT * FROM (SELECT DISTINCT name, reason, cause FROM %s AND needs_person OFFSET 0) g
WHERE encode(substring(sha256(convert_to(name || chr(10) || reason || chr(10) || cause, 'UTF8')) FOR 6), 'hex') = $%d LIMIT 1`

// FindGroup turns a hash back into columns, which an index serves. It returns nil if no case has it.
func (q Selection) FindGroup(tx *session.Tx, hash string) (*GroupKey, error) {
	return session.Optional[GroupKey](tx, fmt.Sprintf(findGroupSQL, q.from(), len(q.args)+1), append(slices.Clip(q.args), hash)...)
}

// A Group counts the cases that have one key.
type Group struct {
	GroupKey
	Count          int64
	Oldest, Newest time.Time
	// FirstState and LastState are the extremes, in alphabetical order, of its cases' states.
	FirstState, LastState state.State
	// TotalGroups and TotalCases count over the whole selection, whatever the limit.
	TotalGroups, TotalCases int64
}

const groupsSQL = `
SELECT name, reason, cause, count(*) AS count, min(needs_since) AS oldest, max(needs_since) AS newest,
    min(needs_state COLLATE "C") AS first_state, max(needs_state COLLATE "C") AS last_state,
    count(*) OVER () AS total_groups, (sum(count(*)) OVER ())::bigint AS total_cases
FROM %s AND needs_person GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5, 1, 2, 3 LIMIT %d`

// Groups returns the largest groups of the cases that need a person.
func (q Selection) Groups(tx *session.Tx, limit int) ([]Group, error) {
	return session.All[Group](tx, fmt.Sprintf(groupsSQL, q.from(), limit), q.args...)
}
