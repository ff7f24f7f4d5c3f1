<corpus><document><p>
  <sentence>Today <ENAMEX TYPE="PER">Ada Berg</ENAMEX> lives in <ENAMEX TYPE="LOC">New York</ENAMEX></sentence>
  <sentence>Then <ENAMEX TYPE="ORG">Acme</ENAMEX> hired her in <ENAMEX TYPE="LOC">Tromsø</ENAMEX></sentence>
  <sentence>Nobody else came</sentence>
</p></document></corpus>
