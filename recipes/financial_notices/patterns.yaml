# The longest match wins, so `13 June 2016` beats `June 2016`.
DATE:
  - '\b\d{4}-\d\d-\d\d\b'
  - '(?x) \b (\d\d?(st|nd|rd|th)?\s+)?
      (Jan(uary)?|Feb(ruary)?|Mar(ch)?|Apr(il)?|May|June?|July?|Aug(ust)?|Sep(t|tember)?|Oct(ober)?|(Nov|Dec)(ember)?)
      \.? (\s+\d\d?(st|nd|rd|th)?)? ,? \s+ \d{4} \b'
  - '(?i)\b(in|since|until)\s+(?P<entity>(19|20)\d\d)\b'
