package onceadmin

import "github.com/postroom/postroom/internal/store/session"

// A Caller is a consumer whose message asked for an operation. It is empty if no message did.
type Caller struct{ Name, Consumer string }

// Each name gives a few rows from both ends of its keys, and a few that are unfinished.
const callersSQL = `
WITH RECURSIVE used (name) AS (
    (SELECT name FROM postroom.operation ORDER BY name LIMIT 1)
    UNION ALL
    SELECT (SELECT name FROM postroom.operation WHERE name > d.name ORDER BY name LIMIT 1) FROM used d WHERE d.name IS NOT NULL)
SELECT n.name, o.consumer FROM used n, LATERAL (
    (SELECT consumer FROM postroom.operation WHERE name = n.name ORDER BY key LIMIT 20)
    UNION (SELECT consumer FROM postroom.operation WHERE name = n.name ORDER BY key DESC LIMIT 20)
    UNION (SELECT consumer FROM postroom.operation WHERE name = n.name AND state NOT IN ('succeeded', 'permanent_failed') ORDER BY state, created_at LIMIT 20)) o
UNION (SELECT name, consumer FROM postroom.operation WHERE expires_at IS NOT NULL ORDER BY expires_at DESC LIMIT 500)
ORDER BY 1, 2`

// Callers returns those of a sample of each name's operations, and of the 500 that finished last.
func Callers(tx *session.Tx) ([]Caller, error) { return session.All[Caller](tx, callersSQL) }
