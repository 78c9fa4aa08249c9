package broker

import "github.com/aloestream/aloe/internal/crash"

// CrashNotes are what the owner of a lane leaves for the next one, in case it dies. An adapter stores
// what their method Encode returns, and reads that with [DecodeCrashNotes]. The zero value says nothing.
//
//	Owner       uint32        // a random name of the process that is at work in the lane, or 0 if it has let go
//	Deaths      int           // how many earlier owners have died at this place
//	Until       int64         // after a death: the position before which the suspects lie
//	Control     time.Duration // how long a process must live without a suspect before it runs that again
//	Convictions int           // how many messages have been convicted since one last got through
//	Suspects    []Suspect     // the messages that have been, or are, in hand alone
//
// An Owner that is set while nobody owns the lane has died, and is not yet counted in Deaths. The method
// Crowded reports whether the notes could soon lose a suspect, so that progress should be stored.
type CrashNotes = crash.Notes

// Suspect is a message that [CrashNotes] name.
//
//	ID        uint64 // the adapter's name for it
//	Position  int64  // its offset, on a broker that has offsets
//	Deaths    int    // how many processes have died while it was in hand alone
//	Running   bool   // the Owner has it in hand alone
//	Decisive  bool   // and it is convicted if the Owner dies now
//	Convicted bool   // it is not run again, and fails with stream.ErrCrashed
type Suspect = crash.Suspect

// DecodeCrashNotes reads what the method Encode of [CrashNotes] has returned.
func DecodeCrashNotes(stored []byte) (CrashNotes, error) { return crash.DecodeNotes(stored) }
