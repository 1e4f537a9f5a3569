//! When each waiting job starts: the queue, reservations, backfill and forecasts.
