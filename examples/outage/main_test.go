package main

func Example() {
	main()
	// Output:
	// When the outage's error is marked, only the poison is dead-lettered:
	//   the database is down
	//   the database is back
	//   999 saved, 1 dead-lettered
	// When it is not, a budget of 3 a minute limits the damage:
	//   the database is down
	//   the database is back
	//   997 saved, 3 dead-lettered
}
