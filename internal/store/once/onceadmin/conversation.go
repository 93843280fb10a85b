package onceadmin

import (
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

const conversationSQL = `
SELECT name, key, 0::bigint AS conflict FROM postroom.operation WHERE conversation = $1
UNION ALL SELECT name, key, id FROM postroom.operation_conflict WHERE conversation = $1 LIMIT $2`

// InConversation returns up to limit operations and conflicts with this correlation id.
// It reads every operation if the index operation_conversation is missing.
func InConversation(tx *session.Tx, id string, limit int) ([]ID, error) {
	return session.All[ID](tx, conversationSQL, int64(tag.Conversation(id)), limit)
}

const conversationsIndexedSQL = `SELECT true FROM pg_index WHERE indexrelid = to_regclass('postroom.operation_conversation') AND indisvalid`

// ConversationsIndexed reports whether [InConversation] has its index.
func ConversationsIndexed(tx *session.Tx) (bool, error) {
	found, err := session.All[bool](tx, conversationsIndexedSQL)
	return len(found) > 0, err
}
