// Filling and copying memory.

template <class T>
__global__ void zero(T* out, i64 count) {
  if (thread_number() < count) out[thread_number()] = T(Wide<T>(0));
}

constexpr int MOST_SENT = 480;
struct Sent { double values[MOST_SENT]; };

// Numbers that travel as a launch's argument need no pinned memory, and no event to say when it is free again.
__global__ void receive(double* out, i64 count, const IN_PLACE Sent sent) {
  if (thread_number() < count) out[thread_number()] = sent.values[thread_number()];
}
