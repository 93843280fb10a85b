package session

// An Error is that of a transaction, with how far it had got. Its text is that of Err.
type Error struct {
	Err error
	// Role is the one that ran it, or empty if the database never answered.
	Role string
	// Late means that the context had ended.
	Late     bool
	ReadOnly bool
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }
