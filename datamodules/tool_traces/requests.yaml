# How each tool is asked for. Of every six wordings, the fifth is val's and the sixth test's.
wordings:
  weather:
    - What is the weather in {city}?
    - Is it raining in {city}?
    - How warm is it in {city}?
    - Give me the forecast for {city}.
    - Tell me if it is cold in {city}.
    - How is the weather over in {city}?
    - Is it cold in {city} today?
    - Check the temperature in {city}.
    - "{city} weather, please."
    - Do I need an umbrella in {city}?
    - What does the forecast say for {city}?
    - I wonder whether it is sunny in {city}.
    - Is it sunny or cloudy in {city}?
    - I want to know how hot {city} is.
    - Look up the {city} forecast.
    - Will it rain in {city} this afternoon?
    - Find the current temperature for {city}.
    - Should I pack an umbrella for {city}?
    - How many degrees is it in {city}?
    - Tell me about the weather around {city}.
    - Any snow or rain in {city} at the moment?
    - What temperature does {city} have?
    - Is {city} warm right now?
    - Let me know how cold it gets in {city}.
    - I am off to {city}, is it hot there?
    - Show the weather report for {city}.
    - In {city}, is the sky cloudy?
    - How cold is {city} right now?
    - I need today's weather for {city}.
    - What's the temperature like in {city}?
  local_time:
    - What time is it in {city}?
    - Tell me the time in {city}.
    - What does the clock say in {city}?
    - Give me the local time for {city}.
    - Do you know the hour in {city}?
    - What's the current time over in {city}?
    - How late is it in {city}?
    - Check the clock in {city}.
    - "{city} time, please."
    - What hour is it in {city} right now?
    - I need the time for {city}.
    - I wonder what the clocks show in {city}.
    - Is it early or late in {city}?
    - I want to know what time {city} has.
    - Look up the {city} local time.
    - Do you have the time in {city}?
    - Find the local time of {city}.
    - Let me know how late it is in {city}.
    - Show the clock for {city}.
    - I am calling {city}, what time is it there?
    - In {city}, what is the hour?
    - What is the time of day around {city}?
    - Is it late in {city} at the moment?
    - Which hour does {city} have now?
    - Read me the {city} clock.
    - How early is it in {city} today?
    - Get the exact time in {city} for me.
    - Tell me the hour and minute in {city}.
    - What is the clock showing in {city}?
    - Say what time they have in {city}.
  distance:
    - How far is {start} from {end}?
    - What is the distance between {start} and {end}?
    - How many km from {start} to {end}?
    - Give me the distance from {start} to {end}.
    - Tell me how far {start} is from {end}.
    - What's the distance separating {start} and {end}?
    - How far apart are {start} and {end}?
    - Check the route from {start} to {end}.
    - "{start} to {end}, how far?"
    - Is {start} close to {end}?
    - Find the km between {start} and {end}.
    - I wonder how far it is from {start} to {end}.
    - How long is the trip from {start} to {end}?
    - I want to know the km between {start} and {end}.
    - Look up the {start} to {end} distance.
    - I am driving from {start} to {end}, is it far?
    - How long is the route between {start} and {end}?
    - Are {start} and {end} far apart?
    - Measure the way from {start} to {end}.
    - Between {start} and {end}, how many km lie?
    - Do you know how far {start} lies from {end}?
    - Show the distance of {start} from {end}.
    - I need the distance for {start} to {end}.
    - Let me know the km of a trip from {start} to {end}.
  add:
    - What is {a} plus {b}?
    - Add {a} and {b}.
    - Give me the sum of {a} and {b}.
    - Work out {a} + {b}.
    - Tell me the total of {a} and {b}.
    - How much is {a} plus {b}?
    - "{a} + {b}, please."
    - What do {a} and {b} add up to?
    - Take {a} and add {b}.
    - I want to know the total of {a} and {b}.
    - Find the sum of {a} with {b}.
    - I wonder what {a} + {b} comes to.
    - Calculate {a} plus {b} for me.
    - I have {a} and get {b} more, how many is that?
    - Sum up {a} and {b}.
    - How much do {a} and {b} make together?
    - Do you know what {a} plus {b} is?
    - Add together the numbers {a} and {b}.
  order_status:
    - Where is my order {order}?
    - Track order {order}.
    - What is the status of {order}?
    - Has parcel {order} shipped?
    - Tell me where parcel {order} is.
    - What's the status on my order {order}?
    - "{order} status, please."
    - Check on the delivery {order}.
    - I ordered {order}, where is it now?
    - I want to know when {order} arrives.
    - Find the status of delivery {order}.
    - I wonder whether order {order} has shipped.
    - Look up order number {order} for me.
    - Is my package {order} on its way?
    - Give me news of parcel {order}.
    - Do you know what happened to {order}?
    - I need to track {order}.
    - Let me know where package {order} has got to.
  share_price:
    - What is the price of {symbol}?
    - How is {symbol} stock doing?
    - Give me a quote for {symbol}.
    - How much does a share of {symbol} cost?
    - Tell me the stock price of {symbol}.
    - What's {symbol} trading at today?
    - "{symbol} share price, please."
    - Check the stock {symbol}.
    - Where is {symbol} trading right now?
    - I want to know what {symbol} shares are worth.
    - Find the latest quote on {symbol}.
    - I wonder how much {symbol} stock costs.
    - Look up the ticker {symbol} for me.
    - I own {symbol}, what is its price?
    - Show the latest price for {symbol}.
    - Do you know the value of {symbol} stock?
    - I need the share price for {symbol}.
    - Let me know what one {symbol} share is worth.

# Training sees only invented names.
cities:
  val: [Lisbon, Nairobi, Osaka, Quito, Tallinn, Mumbai, Denver, Perth, Lyon, Accra, Hanoi, Bergen,
    Cusco, Dublin, Izmir, Jakarta, Krakow, Leeds, Manila, Naples, Ottawa, Riga, Seville,
    Tunis, Utrecht, Vienna, Warsaw, Zagreb, Geneva, Fez, New York, San Diego, Abu Dhabi,
    Melbourne, Edinburgh, Casablanca, Helsinki, Chicago, Kyoto, Bogota]
  test: [Paris, London, Tokyo, Cairo, Lima, Oslo, Madrid, Berlin, Sydney, Toronto, Lagos, Seoul,
    Athens, Boston, Dakar, Florence, Glasgow, Havana, Istanbul, Jaipur, Kampala, Lahore,
    Munich, Nantes, Porto, Quebec, Rome, Santiago, Tehran, Valencia, Wellington, Zurich, Cape
    Town, Los Angeles, Buenos Aires, Amsterdam, Stockholm, Bangkok, Prague, Vancouver]

# Stray words for training requests.
fillers: [a, about, again, and, at, can, could, do, for, from, get, how, I, in, is, it, just, me,
    my, now, of, please, so, tell, that, the, there, to, we, what, with, you]
