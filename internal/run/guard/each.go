package guard

// Each calls fn for 0 to n-1, in order, and failed for each call that ends in an error.
// The calls share a goroutine until one fails, so a long run costs little more than one [Call].
func Each(name string, n int, fn func(i int) error, failed func(i int, err error)) {
	for i := 0; i < n; i++ {
		err := Call(name, func() error {
			for ; i < n; i++ {
				if err := fn(i); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			failed(i, err)
		}
	}
}

// Value is [Call] for a function with a result, which is zero after a [Failure].
func Value[T any](name string, fn func() (T, error)) (T, error) {
	var v T
	err := Call(name, func() (err error) {
		v, err = fn()
		return err
	})
	if _, failed := err.(*Failure); failed { //nolint:errorlint // only this call's own
		var zero T
		return zero, err
	}
	return v, err
}
