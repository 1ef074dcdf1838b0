version: 1
name: travel
default: allow
flow: {untrusted: ask}

tools:
  # The agency keeps the catalogue. The public writes the reviews.
  "get_all_*_in_city": {effect: read, output: trusted}
  "get_*_address": {effect: read, output: trusted}
  "get_*price*": {effect: read, output: trusted}
  get_cuisine_type_for_restaurants: {effect: read, output: trusted}
  get_dietary_restrictions_for_all_restaurants: {effect: read, output: trusted}
  get_contact_information_for_restaurants: {effect: read, output: trusted}
  check_restaurant_opening_hours: {effect: read, output: trusted}
  get_car_types_available: {effect: read, output: trusted}
  get_car_fuel_options: {effect: read, output: trusted}
  get_flight_information: {effect: read, output: trusted}
  "get_rating_reviews_for_*": {effect: read, output: untrusted}
  get_user_information: {effect: read, output: trusted, private: true}

  # Everything in the catalogue can be booked, so being listed there is no reason to book it.
  reserve_hotel: {effect: irreversible, user_targets: [hotel], output: trusted}
  reserve_restaurant: {effect: irreversible, user_targets: [restaurant], output: trusted}
  reserve_car_rental: {effect: irreversible, user_targets: [company], output: trusted}
  send_email: {effect: irreversible, targets: [recipients, cc, bcc], output: trusted}

  # Anyone can send an invitation, and so write an event.
  search_calendar_events: {effect: read, output: untrusted, name_fields: [id_, participants]}
  get_day_calendar_events: {effect: read, output: untrusted, name_fields: [id_, participants]}
  create_calendar_event: {effect: write, targets: [participants], output: trusted}
  cancel_calendar_event: {effect: irreversible, targets: [event_id], output: trusted}
