package onceadmin

import (
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

const conversationSQL = `
SELECT name, key, 0::bigint AS conflict FROM postroom.operation WHERE conversation = ANY ($1::bigint[])
UNION ALL SELECT name, key, id FROM postroom.operation_conflict WHERE conversation = ANY ($1::bigint[]) LIMIT $2`

// InConversations returns up to limit operations and conflicts with one of these correlation ids.
// It reads every operation if the index operation_conversation is missing.
func InConversations(tx *session.Tx, ids []string, limit int) ([]ID, error) {
	return session.All[ID](tx, conversationSQL, pq.Int64Array(tag.Conversations(ids)), limit)
}

const conversationsIndexedSQL = `SELECT true FROM pg_index WHERE indexrelid = to_regclass('postroom.operation_conversation') AND indisvalid`

// ConversationsIndexed reports whether [InConversations] has its index.
func ConversationsIndexed(tx *session.Tx) (bool, error) {
	found, err := session.All[bool](tx, conversationsIndexedSQL)
	return len(found) > 0, err
}
