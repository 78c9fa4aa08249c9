package main

func Example() {
	main()
	// Output:
	// revenue:
	//   `{"Key":"north","Start":"2025-03-01T09:00:00Z","End":"2025-03-01T09:01:00Z","Value":1350}`
	//   `{"Key":"south","Start":"2025-03-01T09:00:00Z","End":"2025-03-01T09:01:00Z","Value":900}`
	// sales.dlq:
	//   `south`: `{"Product":"fern","At":"2025-03-01T09:00:58Z"}`
	//       attempt 1 failed: `the record is late: its time is 2025-03-01 09:00:58 +0000 UTC, and the windows that end by 2025-03-01 09:01:05 +0000 UTC have closed`
}
