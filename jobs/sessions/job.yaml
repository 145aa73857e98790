# How many visits each user made. A visit ends after half an hour without a page view.
input: data/
output: out/
mapper: sessions:by_user
reducer: sessions:count_visits
